// The models of a folder, kept in step with its files.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "server/device/context.h"
#include "server/frames/decoders.h"
#include "server/models/model.h"

namespace convlane::models {

// Thread-safe. Load, Unload and Refresh take as long as loading does; the rest never wait for them.
// The context and the decoders outlive it and every handle.
class Repository {
 public:
  struct Entry {
    std::string name;
    int64_t version = 1;
    bool ready = false;
    // Why it is not ready; for one that is, why its changed files were refused.
    std::string reason;
    bool failed = false;  // It has a reason, other than that it was unloaded.
  };

  struct Description {
    ModelHandle model;
    const Signature* signature = nullptr;  // The model's.
    std::vector<int64_t> versions;         // Those that are ready, rising.
  };

  // Returns once every model is warm or has failed; only a folder that cannot be read is an error.
  // An empty path gives a repository with no models.
  static absl::StatusOr<std::unique_ptr<Repository>> Open(const std::filesystem::path& folder,
                                                          device::Context& context,
                                                          Decoders& decoders);
  virtual ~Repository() = default;

  // An empty version means the highest that is ready. NOT_FOUND for an unknown model or version,
  // and UNAVAILABLE, with the reason, for one that is not ready.
  virtual absl::StatusOr<ModelHandle> Find(std::string_view name,
                                           std::string_view version = "") const = 0;
  // For ModelMetadata and ModelConfig. NAME describes the tensors, and NAME.frames the frames. Both
  // should be answered with the model's own name.
  virtual absl::StatusOr<Description> Describe(std::string_view name,
                                               std::string_view version = "") const = 0;
  virtual std::vector<Entry> Index() const = 0;

  // Reads the model's files anew. If they are refused, what was serving goes on serving.
  virtual absl::Status Load(std::string_view name) = 0;
  // Until it is loaded again by name. Requests that hold it finish.
  virtual absl::Status Unload(std::string_view name) = 0;

  // Takes up files that were added, changed or removed, and have not changed since the last call.
  // Tries again what failed for a passing reason, or was still being written.
  virtual void Refresh() = 0;
  // Calls Refresh on a thread of its own from now on.
  virtual void Watch(std::chrono::milliseconds interval) = 0;
  // Calls `changed` now, and after each change of the index. It must not load or unload.
  virtual void OnChange(std::function<void()> changed) = 0;
};

}  // namespace convlane::models
