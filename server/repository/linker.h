// Joins loaded models into the pipelines that are served, and again whenever one of them changes.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "server/pipelines/pipeline.h"
#include "server/repository/served.h"

namespace convlane::models {

using Loaded = Versions<pipelines::LoadedHandle>;

// One thread at a time uses it.
class Linker {
 public:
  explicit Linker(ServedModels& served) : served_(served) {}

  Loaded Find(std::string_view name) const;  // With no versions, if there is none.
  // With no versions, the name is forgotten.
  void Set(const std::string& name, Loaded loaded);
  // Nothing is served before this, so that the order in which models first load does not matter.
  void Start();
  // Why a version of it that has loaded cannot be served as it is now.
  absl::Status Outcome(std::string_view name) const;

 private:
  struct Entry {
    Loaded loaded;
    std::map<int64_t, std::shared_ptr<const pipelines::Pipeline>> serving;
    std::map<int64_t, absl::Status> unlinked;
  };

  void Link(const std::string& name, Entry& entry);
  // The highest version: as it was last loaded, or else as it is being served.
  absl::StatusOr<pipelines::LoadedHandle> Second(std::string_view name, bool as_loaded) const;

  ServedModels& served_;
  std::map<std::string, Entry, std::less<>> entries_;
  bool has_started_ = false;
};

}  // namespace convlane::models
