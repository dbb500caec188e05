// The regions that clients have registered under Triton's system shared-memory extension.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "proto/inference.pb.h"
#include "server/core/call.h"
#include "server/transport/shared_memory/mapping.h"

namespace convlane::shm {

// Thread-safe. Each of this machine's users has regions of their own, over all their connections,
// and can neither see nor use those of another.
class Regions {
 public:
  static constexpr int kMaxRegions = 1024;

  struct Options {
    bool is_on = false;
    int64_t max_bytes = int64_t{4} << 30;  // Of all regions.
    int64_t max_request_bytes = 512 << 20;
  };

  explicit Regions(const Options& options);

  const Options& options() const { return options_; }

  absl::Status Answer(const core::Call& call, const inference::SystemSharedMemoryRegisterRequest&,
                      inference::SystemSharedMemoryRegisterResponse&);
  absl::Status Answer(const core::Call& call, const inference::SystemSharedMemoryUnregisterRequest&,
                      inference::SystemSharedMemoryUnregisterResponse&);
  absl::Status Answer(const core::Call& call, const inference::SystemSharedMemoryStatusRequest&,
                      inference::SystemSharedMemoryStatusResponse&) const;
  absl::Status Answer(const core::Call& call, const inference::CudaSharedMemoryUnregisterRequest&,
                      inference::CudaSharedMemoryUnregisterResponse&) const;

  // It stays mapped for as long as it is held, even if it is unregistered.
  absl::StatusOr<std::shared_ptr<const Mapping>> Find(const core::Call& call,
                                                      const std::string& name) const;

 private:
  using Id = std::pair<uid_t, std::string>;  // The user, and the region's name.

  absl::StatusOr<uid_t> UserOf(const core::Call& call) const;
  absl::Status Add(const Id& id, Mapping::Spec spec);
  void RemoveIf(absl::FunctionRef<bool(const Id&, const Mapping&)> is_unwanted);

  const Options options_;
  mutable std::mutex mutex_;
  std::map<Id, std::shared_ptr<const Mapping>> regions_;
  std::jthread sweeper_;
};

// "shared memory region 'NAME'"
std::string RegionNamed(std::string_view name);

}  // namespace convlane::shm
