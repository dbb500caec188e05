// Files of secrets that belong together, and are renewed while the server runs.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace convlane::transport {

class SecretFiles {
 public:
  // For each file, what is in it, less a byte order mark and the space around it. None is empty.
  using Texts = absl::StatusOr<std::vector<std::string>>;

  explicit SecretFiles(std::vector<std::filesystem::path> paths);

  const Texts& texts() const { return texts_; }
  // Reads the files again. True if texts() has changed, which takes two looks that agree, since a
  // file may be half written.
  bool Look();

 private:
  Texts Read() const;

  const std::vector<std::filesystem::path> paths_;
  std::vector<std::optional<std::string>> piped_;  // A pipe can be read only once.
  Texts texts_;
  Texts last_seen_;
};

}  // namespace convlane::transport
