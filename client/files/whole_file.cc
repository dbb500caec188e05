#include "client/files/whole_file.h"

#include <fcntl.h>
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
using Write = absl::FunctionRef<absl::Status(const fs::path&)>;

absl::Status LastError(const fs::path& path) { return absl::ErrnoToStatus(errno, path.string()); }

bool IsStandardOutput(const struct stat& file) {
  struct stat output{};
  return fstat(STDOUT_FILENO, &output) == 0 && output.st_dev == file.st_dev &&
         output.st_ino == file.st_ino;
}

// `old` is null if there is no file yet.
absl::Status Replace(const fs::path& path, const struct stat* old, Write write) {
  ASSIGN_OR_RETURN(const fs::path target, TargetOf(path));
  if (old != nullptr && access(target.c_str(), W_OK) != 0) return LastError(path);
  const fs::path draft =
      target.parent_path() / absl::StrCat(".convlane-", getpid(), "-", std::random_device()());
  const int file = open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, DEFFILEMODE);
  if (file < 0) return LastError(path);
  // As far as this user and the file system allow. `write` must be able to open it.
  if (old != nullptr) fchmod(file, (old->st_mode & ACCESSPERMS) | S_IWUSR);
  absl::Status status = write(draft);
  if (status.ok() && old != nullptr) {
    std::ignore = fchown(file, old->st_uid, old->st_gid);
    fchmod(file, old->st_mode & ACCESSPERMS);
    if (fsync(file) != 0) status = LastError(path);
  }
  close(file);
  if (status.ok() && std::rename(draft.c_str(), target.c_str()) != 0) status = LastError(path);
  if (!status.ok()) unlink(draft.c_str());
  return status;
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

absl::Status WriteWholeFile(const fs::path& path, Write write) {
  struct stat old{};
  if (stat(path.c_str(), &old) != 0) return Replace(path, nullptr, write);
  return S_ISREG(old.st_mode) && !IsStandardOutput(old) ? Replace(path, &old, write) : write(path);
}

absl::Status WriteWholeFile(const fs::path& path, Parts parts) {
  return WriteWholeFile(path, [&](const fs::path& draft) {
    std::FILE* file = std::fopen(draft.c_str(), "wb");
    if (file == nullptr) return LastError(path);
    const auto write = [&](std::span<const std::byte> part) {
      return part.empty() || std::fwrite(part.data(), 1, part.size(), file) == part.size();
    };
    absl::Status status = std::ranges::all_of(parts, write) ? absl::OkStatus() : LastError(path);
    if (std::fclose(file) != 0) status.Update(LastError(path));
    return status;
  });
}

}  // namespace convlane
