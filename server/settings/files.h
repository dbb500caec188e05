// Reads the text files beside a model, and notices when any of a model's files change.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace convlane::models {

inline constexpr int64_t kMaxLabels = 1 << 18;

// How some files looked at one time, through any symlinks. A missing file is noted as missing.
class FileStamps {
 public:
  // Call it before reading the file. The first note of a file stands.
  void Note(const std::filesystem::path& path);
  FileStamps Retaken() const;  // The same files, as they are now.
  std::vector<std::filesystem::path> paths() const;
  int64_t BytesOf(const std::filesystem::path& path) const;  // -1 if it was missing or not noted.

  bool operator==(const FileStamps&) const = default;

 private:
  struct Stamp {
    uint64_t inode = 0;
    int64_t bytes = -1;
    int64_t modified_ns = 0;
    int64_t changed_ns = 0;  // Catches a copy that keeps the old size and modification time.

    bool operator==(const Stamp&) const = default;
  };

  std::map<std::string, Stamp> stamps_;
};

// Refuses a symlink that leads nowhere, as in a hub's snapshot that was mounted without its blobs.
absl::Status CheckLink(const std::filesystem::path& path);

// A UTF-8 file's text, without its byte order mark and with "\n" ending its lines.
absl::StatusOr<std::string> ReadText(const std::filesystem::path& path);

// One label a line. Blank lines count, except at the end.
absl::StatusOr<std::vector<std::string>> ReadLabels(const std::filesystem::path& path);

// The same, but a line is kept as it is, for it may be a space.
absl::StatusOr<std::vector<std::string>> ReadDictionary(const std::filesystem::path& path);

// Refuses too many labels, or one that is too long. `source` is what holds them.
absl::Status CheckLabels(std::string_view source, const std::vector<std::string>& labels);

// `name`, which the settings' `field` gives, in `folder`. Refuses a name that leads out of it.
absl::StatusOr<std::filesystem::path> PathInside(const std::filesystem::path& folder,
                                                 std::string_view field, const std::string& name);

}  // namespace convlane::models
