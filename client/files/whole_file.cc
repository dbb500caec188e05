#include "client/files/whole_file.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <random>
#include <tuple>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

namespace convlane {
namespace {

namespace fs = std::filesystem;
using Parts = std::initializer_list<std::span<const std::byte>>;

// Closes the file. Gives the first failure's errno, or 0.
int WriteAndClose(std::FILE* file, Parts parts, bool must_reach_disk) {
  const auto write = [&](std::span<const std::byte> part) {
    return part.empty() || std::fwrite(part.data(), 1, part.size(), file) == part.size();
  };
  const bool written = std::ranges::all_of(parts, write) && std::fflush(file) == 0 &&
                       (!must_reach_disk || fsync(fileno(file)) == 0);
  const int error = written ? 0 : errno;
  return std::fclose(file) != 0 && written ? errno : error;
}

bool IsStandardOutput(const struct stat& file) {
  struct stat output{};
  return fstat(STDOUT_FILENO, &output) == 0 && output.st_dev == file.st_dev &&
         output.st_ino == file.st_ino;
}

// Gives an errno, or 0. `old` is null if there is no file yet.
int Replace(const fs::path& target, const struct stat* old, Parts parts) {
  if (old != nullptr && access(target.c_str(), W_OK) != 0) return errno;
  const fs::path draft =
      target.parent_path() / absl::StrCat(".convlane-", getpid(), "-", std::random_device()());
  std::FILE* file = std::fopen(draft.c_str(), "wbx");
  if (file == nullptr) return errno;
  if (old != nullptr) {  // As far as this user and the file system allow.
    std::ignore = fchown(fileno(file), old->st_uid, old->st_gid);
    fchmod(fileno(file), old->st_mode & ACCESSPERMS);
  }
  int error = WriteAndClose(file, parts, /*must_reach_disk=*/old != nullptr);
  if (error == 0 && std::rename(draft.c_str(), target.c_str()) != 0) error = errno;
  if (error != 0) unlink(draft.c_str());
  return error;
}

}  // namespace

absl::StatusOr<fs::path> TargetOf(const fs::path& path) {
  constexpr int kMaxLinks = 40;  // As Linux has it.
  std::error_code error;
  fs::path target = fs::absolute(path, error);
  for (int links = 0; links < kMaxLinks && fs::is_symlink(target, error); ++links) {
    target = target.parent_path() / fs::read_symlink(target, error);
  }
  target = fs::weakly_canonical(target, error);
  if (error) return absl::ErrnoToStatus(error.value(), path.string());
  return target;
}

absl::Status WriteWholeFile(const fs::path& path, Parts parts) {
  struct stat old{};
  const bool exists = stat(path.c_str(), &old) == 0;
  int error = 0;
  if (exists && (!S_ISREG(old.st_mode) || IsStandardOutput(old))) {
    std::FILE* file = std::fopen(path.c_str(), "wb");
    error = file == nullptr ? errno : WriteAndClose(file, parts, /*must_reach_disk=*/false);
  } else {
    ASSIGN_OR_RETURN(const fs::path target, TargetOf(path));
    error = Replace(target, exists ? &old : nullptr, parts);
  }
  return error == 0 ? absl::OkStatus() : absl::ErrnoToStatus(error, path.string());
}

}  // namespace convlane
