// What is served under each name, and why the rest is not.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "server/repository/repository.h"

namespace convlane::models {

// What there is under one name. It is replaced as a whole.
template <class Handle>
struct Versions {
  std::map<int64_t, Handle> ready;
  std::map<int64_t, absl::Status> refused;  // A version in both serves its older files.
  bool is_unloaded = false;
};

using Served = Versions<ModelHandle>;

// Paths and ONNX names may hold any bytes, and a reason is one line in a protobuf string.
absl::Status AsText(const absl::Status& status);
absl::Status CannotLoad(std::string_view name, const absl::Status& why);

// Thread-safe. Describe and Index are as Repository's.
class ServedModels {
 public:
  std::shared_ptr<const Served> Find(std::string_view name) const;  // Null if there is none.
  absl::StatusOr<Repository::Description> Describe(std::string_view name,
                                                   std::string_view version) const;
  std::vector<Repository::Entry> Index() const;

  // With no versions, the name is forgotten.
  void Publish(const std::string& name, Served served);

 private:
  mutable std::mutex mutex_;
  std::map<std::string, std::shared_ptr<const Served>, std::less<>> served_;
};

}  // namespace convlane::models
