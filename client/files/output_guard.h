// Keeps a run's results off its inputs and off one another, under whatever name or link.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <map>
#include <mutex>
#include <string>
#include <utility>

#include "absl/status/status.h"

namespace convlane {

// Any thread may call it.
class OutputGuard {
 public:
  // Before the first claim. A path that names no file is passed over.
  void Protect(const std::filesystem::path& input);

  // Reserves `output` for `owner`, such as an input's name, which may claim it again. Devices and
  // pipes can be shared.
  absl::Status Claim(const std::filesystem::path& output, const std::string& owner);

 private:
  using FileId = std::pair<dev_t, ino_t>;

  std::mutex mutex_;
  std::map<FileId, std::filesystem::path> inputs_;
  std::map<std::filesystem::path, std::string> owners_;
};

}  // namespace convlane
