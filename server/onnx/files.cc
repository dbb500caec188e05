#include "server/onnx/files.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <system_error>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "server/onnx/source.h"

namespace convlane::onnx {
namespace {

namespace fs = std::filesystem;

absl::StatusOr<int64_t> SizeOfFile(const fs::path& path) {
  std::error_code error;
  const auto size = static_cast<int64_t>(fs::file_size(path, error));  // Regular files only.
  if (error) return absl::ErrnoToStatus(error.value(), "cannot read the file");
  return size;
}

absl::StatusOr<std::string> ReadRange(const fs::path& path, int64_t offset, int64_t size) {
  // Fails, and does not wait, where a file server holds the file for a client that writes.
  const int descriptor = open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  if (descriptor < 0) return absl::ErrnoToStatus(errno, "cannot open the file");
  const absl::Cleanup closer = [descriptor] { close(descriptor); };
  std::string bytes(size, '\0');
  for (int64_t done = 0; done < size;) {
    const ssize_t count = pread(descriptor, &bytes[done], size - done, offset + done);
    if (count < 0) return absl::ErrnoToStatus(errno, "cannot read the file");
    if (count == 0) return absl::AbortedError("the file changed while it was being read");
    done += count;
  }
  return bytes;
}

bool IsInside(const fs::path& path, const fs::path& folder) {
  return !folder.empty() && std::ranges::mismatch(folder, path).in1 == folder.end();
}

}  // namespace

absl::StatusOr<std::string> ReadMessage(const fs::path& path) {
  ASSIGN_OR_RETURN(const int64_t size, SizeOfFile(path));
  if (size > INT32_MAX) {
    return Invalid("the file has ", size, " bytes; the limit is ", INT32_MAX,
                   ", not counting external data");
  }
  return ReadRange(path, 0, size);
}

absl::StatusOr<fs::path> ModelFiles::Resolve(const std::string& location) {
  if (location.size() >= PATH_MAX) return absl::ErrnoToStatus(ENAMETOOLONG, "cannot find the file");
  const fs::path relative = location;
  if (location.empty() || location.find('\0') != std::string::npos || relative.is_absolute() ||
      std::ranges::count(relative, fs::path("..")) > 0) {
    return Invalid("it must be a relative path with no \"..\"");
  }
  std::error_code error;
  const fs::path folder = model_.has_parent_path() ? model_.parent_path() : ".";
  if (before_reading_ && announced_.insert(location).second) before_reading_(folder / relative);
  fs::path path = fs::canonical(folder / relative, error);
  if (error) return absl::ErrnoToStatus(error.value(), "cannot find the file");
  // A hub cache links both the model and its data into a folder of blobs.
  if (IsInside(path, fs::canonical(folder, error)) ||
      IsInside(path, fs::canonical(model_, error).parent_path())) {
    return path;
  }
  return Invalid("it links to a file outside the model's folder");
}

absl::StatusOr<std::string> ModelFiles::ReadExternal(const ExternalData& data, int64_t size) {
  if (data.length.value_or(size) != size) {
    return Invalid("the length is ", *data.length, "; the tensor has ", size, " bytes");
  }
  ASSIGN_OR_RETURN(const fs::path path, Resolve(data.location));
  ASSIGN_OR_RETURN(const int64_t file_size, SizeOfFile(path));
  if (data.offset < 0 || data.offset > file_size - size) {
    return Invalid("the file has ", file_size, " bytes; the tensor needs ", size, " at offset ",
                   data.offset);
  }
  return ReadRange(path, data.offset, size);
}

}  // namespace convlane::onnx
