#include "server/settings/files.h"

#include <sys/stat.h>
#include <utf8_validity.h>

#include <algorithm>
#include <system_error>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "server/onnx/files.h"
#include "text/quoted.h"

namespace convlane::models {
namespace {

constexpr int64_t kMaxTextBytes = 16 << 20;
constexpr int64_t kMaxLabelBytes = 256;

int64_t Nanoseconds(const timespec& time) { return time.tv_sec * 1'000'000'000 + time.tv_nsec; }

// Without `blanks` at either end of a line, or at the end of the file.
absl::StatusOr<std::vector<std::string>> ReadLines(const std::filesystem::path& path,
                                                   std::string_view blanks) {
  const auto before_blanks = [&](std::string_view text) {
    return text.substr(0, text.find_last_not_of(blanks) + 1);
  };
  ASSIGN_OR_RETURN(const std::string text, ReadText(path));
  const std::string_view lines = before_blanks(text);
  if (lines.empty()) return Invalid(path.filename().string(), " holds no labels");
  std::vector<std::string> labels;
  for (std::string_view line : absl::StrSplit(lines, '\n')) {
    line.remove_prefix(std::min(line.find_first_not_of(blanks), line.size()));
    labels.emplace_back(before_blanks(line));
    if (std::ssize(labels) > kMaxLabels) break;
  }
  RETURN_IF_ERROR(CheckLabels(path.filename().string(), labels));
  return labels;
}

}  // namespace

void FileStamps::Note(const std::filesystem::path& path) {
  struct stat file{};
  Stamp stamp;
  if (stat(path.c_str(), &file) == 0) {
    stamp = {file.st_ino, file.st_size, Nanoseconds(file.st_mtim), Nanoseconds(file.st_ctim)};
  }
  stamps_.try_emplace(path, stamp);
}

FileStamps FileStamps::Retaken() const {
  FileStamps now;
  for (const auto& [path, stamp] : stamps_) now.Note(path);
  return now;
}

std::vector<std::filesystem::path> FileStamps::paths() const {
  std::vector<std::filesystem::path> paths;
  for (const auto& [path, stamp] : stamps_) paths.emplace_back(path);
  return paths;
}

int64_t FileStamps::BytesOf(const std::filesystem::path& path) const {
  const auto found = stamps_.find(path);
  return found == stamps_.end() ? -1 : found->second.bytes;
}

absl::Status CheckLink(const std::filesystem::path& path) {
  std::error_code error;
  const std::filesystem::path target = std::filesystem::read_symlink(path, error);
  if (error || std::filesystem::exists(path, error)) return absl::OkStatus();
  return Invalid(path.filename().string(), " is a symlink to ", target.string(), ", which ",
                 error ? "cannot be followed: " + error.message() : "does not exist");
}

absl::StatusOr<std::string> ReadText(const std::filesystem::path& path) {
  RETURN_IF_ERROR(CheckLink(path));
  const std::string name = path.filename();
  std::error_code error;
  const auto size = static_cast<int64_t>(std::filesystem::file_size(path, error));
  if (error) return absl::ErrnoToStatus(error.value(), "cannot read " + name);
  if (size > kMaxTextBytes) return Invalid(name, " has ", size, " bytes; the limit is 16 MiB");
  const absl::StatusOr<std::string> bytes = onnx::ReadMessage(path);
  RETURN_IF_ERROR(About(name, bytes.status()));
  const std::string& text = *bytes;

  // UTF-16 with no byte order mark can be valid UTF-8, but for its zeros.
  const size_t valid = std::min(utf8_range::SpanStructurallyValid(text), text.find('\0'));
  if (valid < text.size()) {
    return Invalid(name, " is not UTF-8 text (see line ",
                   std::ranges::count(text.substr(0, valid), '\n') + 1, "); save it as UTF-8");
  }
  return absl::StrReplaceAll(absl::StripPrefix(text, "\xEF\xBB\xBF"),
                             {{"\r\n", "\n"}, {"\r", "\n"}});
}

absl::StatusOr<std::vector<std::string>> ReadLabels(const std::filesystem::path& path) {
  return ReadLines(path, /*blanks=*/" \t\n\v\f");
}

absl::StatusOr<std::vector<std::string>> ReadDictionary(const std::filesystem::path& path) {
  return ReadLines(path, /*blanks=*/"\n");
}

absl::Status CheckLabels(std::string_view source, const std::vector<std::string>& labels) {
  if (std::ssize(labels) > kMaxLabels) {
    return Invalid(source, " has more labels than the limit of ", kMaxLabels);
  }
  for (size_t i = 0; i < labels.size(); ++i) {
    if (std::ssize(labels[i]) <= kMaxLabelBytes) continue;
    return Invalid(source, ": label ", i + 1, " has ", labels[i].size(), " bytes; the limit is ",
                   kMaxLabelBytes);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::filesystem::path> PathInside(const std::filesystem::path& folder,
                                                 std::string_view field, const std::string& name) {
  const std::filesystem::path relative = name;
  if (relative.is_absolute() || std::ranges::count(relative, "..") > 0) {
    return Invalid(field, " is ", Quoted(name), "; it must name a file inside the model's folder");
  }
  return folder / relative;
}

}  // namespace convlane::models
