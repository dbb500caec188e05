#include "client/files/inputs.h"

#include <algorithm>
#include <array>
#include <optional>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "client/files/files.h"

namespace convlane {
namespace {

namespace fs = std::filesystem;

bool IsNamedLikeAnInput(const fs::path& path) {
  constexpr std::array kExtensions = {".bmp", ".jfif", ".jpe", ".jpeg", ".jpg",
                                      ".npy", ".png",  ".tif", ".tiff", ".webp"};
  return std::ranges::count(kExtensions, absl::AsciiStrToLower(path.extension().string())) > 0;
}

// "PATH: why", unless it is an input.
std::optional<std::string> ReasonToSkip(const fs::path& path) {
  const auto because = [&](std::string_view why) { return absl::StrCat(path.string(), ": ", why); };
  if (path.filename().string().starts_with('.')) return because("it is hidden");
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (fs::is_directory(status)) return because("it is a folder; name it to read its files");
  if (fs::is_other(status)) return because("it is not a regular file");
  if (IsNamedLikeAnInput(path)) return std::nullopt;
  const absl::StatusOr<FileKind> kind = KindOfFile(path);
  if (kind.ok()) return std::nullopt;
  return std::string(kind.status().message());
}

absl::StatusOr<std::vector<fs::path>> EntriesOf(const fs::path& folder) {
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
    entries.push_back(entry->path());
  }
  if (error) return absl::ErrnoToStatus(error.value(), folder.string());
  std::ranges::sort(entries);
  return entries;
}

}  // namespace

absl::StatusOr<std::vector<fs::path>> ListInputs(std::span<const std::string> paths,
                                                 absl::FunctionRef<void(std::string_view)> skip) {
  std::vector<fs::path> inputs;
  for (const fs::path path : paths) {
    if (std::error_code error; !fs::is_directory(path, error)) {
      inputs.push_back(path);
      continue;
    }
    const size_t before = inputs.size();
    ASSIGN_OR_RETURN(const std::vector<fs::path> entries, EntriesOf(path));
    for (const fs::path& entry : entries) {
      if (const std::optional<std::string> reason = ReasonToSkip(entry)) {
        skip(absl::StrCat("skipped ", *reason));
      } else {
        inputs.push_back(entry);
      }
    }
    if (inputs.size() == before) {
      return AboutFile(path, absl::NotFoundError("the folder has no pictures or .npy files"));
    }
  }
  return inputs;
}

}  // namespace convlane
