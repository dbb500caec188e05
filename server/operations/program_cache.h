// Recent lists of operations in compiled form, so that a camera's next frame goes straight to a
// lane.
#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "absl/strings/cord.h"

namespace convlane::operations {

class CompiledList;

// Thread-safe. A key holds all that decides a program, but for its operations.
class ProgramCache {
 public:
  using Operations = std::vector<absl::Cord>;

  std::shared_ptr<CompiledList> Find(const std::string& key, const Operations& operations);
  void Remember(std::string key, const Operations& operations, std::shared_ptr<CompiledList> list);
  // Makes `operations` share their bytes with a recent, equal list. The two then compare at once,
  // however large their weights are.
  void ShareWithRecent(Operations& operations);
  // Lets go of the lists, and so of their weights.
  void Clear();

 private:
  struct Recent {
    std::string key;
    Operations operations;
    std::shared_ptr<CompiledList> compiled;
    int64_t bytes = 0;
  };

  std::mutex mutex_;
  std::list<Recent> recent_;  // The latest first.
  int64_t recent_bytes_ = 0;
};

}  // namespace convlane::operations
