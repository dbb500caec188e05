#include "server/settings/folder.h"

#include <algorithm>
#include <optional>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "server/settings/files.h"
#include "text/quoted.h"

namespace convlane::models {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kTritonSettings = "config.pbtxt";
// Where a repository of the Hugging Face Hub keeps its exports.
constexpr std::string_view kHubExports = "onnx";

absl::StatusOr<std::vector<fs::directory_entry>> Children(const fs::path& folder) {
  std::vector<fs::directory_entry> children;
  std::error_code error;
  for (fs::directory_iterator it(folder, error); !error && it != fs::directory_iterator();
       it.increment(error)) {
    if (!it->path().filename().string().starts_with('.')) children.push_back(*it);
  }
  if (error) return Invalid("cannot read the folder ", folder.string(), ": ", error.message());
  std::ranges::sort(children);
  return children;
}

fs::file_type TypeOf(const fs::path& path) {
  std::error_code ignored;
  return fs::status(path, ignored).type();
}

absl::Status CheckReachable(const fs::path& path) {
  RETURN_IF_ERROR(CheckLink(path));
  std::error_code error;
  if (fs::status(path, error).type() != fs::file_type::none) return absl::OkStatus();
  return Invalid("cannot read ", path.filename().string(), ": ", error.message());
}

bool IsOnnx(const fs::path& path) {
  return absl::EqualsIgnoreCase(path.extension().string(), ".onnx");
}

// Triton passes over numbers with leading zeros, but not 0 itself.
std::optional<int64_t> VersionOf(const fs::path& folder) {
  const std::string name = folder.filename();
  if (name == "0") return 0;
  int64_t version = 0;
  if (name.empty() || name[0] < '1' || name[0] > '9' || !absl::SimpleAtoi(name, &version))
    return {};
  return version;
}

Location FlatLocation(const fs::path& file) {
  return {.settings = fs::path(file).replace_extension(".pbtxt"), .versions = {{1, file}}};
}

// The model's own folder, if `folder` is one of its versions or holds its exports.
fs::path ModelFolderOf(const fs::path& folder) {
  return VersionOf(folder) || folder.filename() == kHubExports ? folder.parent_path() : folder;
}

fs::path FolderOf(const fs::path& file) {
  std::error_code ignored;
  return fs::absolute(file, ignored).lexically_normal().parent_path();
}

// Exporters write model.onnx, and beside it the likes of model_fp16.onnx.
bool SharesItsFolder(const fs::path& file) {
  const std::string stem = file.stem();
  if (stem == "model" || stem.starts_with("model_")) return false;
  std::error_code error;
  for (fs::directory_iterator it(FolderOf(file), error); !error && it != fs::directory_iterator();
       it.increment(error)) {
    const fs::path name = it->path().filename();
    if (IsOnnx(name) && name != file.filename() && !name.string().starts_with('.')) return true;
  }
  return false;
}

std::optional<Location> TritonLocation(const fs::path& folder) {
  Location location{.settings = folder / kTritonSettings, .is_triton = true};
  const auto children = Children(folder);
  // Not a model that was removed: the folder may be readable again soon.
  location.problem = children.status();
  for (const fs::path& child : children.value_or(std::vector<fs::directory_entry>())) {
    const std::optional<int64_t> version = VersionOf(child);
    if (!version) continue;
    if (TypeOf(child) == fs::file_type::directory) location.versions[*version] = child;
    location.problem.Update(CheckReachable(child));
  }
  for (const fs::path& place : {folder, folder / kHubExports}) {
    const fs::path bare = place / "model.onnx";
    if (location.versions.empty() &&
        (TypeOf(bare) == fs::file_type::regular || !CheckLink(bare).ok())) {
      location.versions[1] = place;
    }
  }
  if (location.versions.empty() && location.problem.ok() &&
      TypeOf(location.settings) == fs::file_type::not_found)
    return {};
  return location;
}

}  // namespace

absl::StatusOr<Listing> ListFolder(const fs::path& folder) {
  ASSIGN_OR_RETURN(const std::vector<fs::directory_entry> children, Children(folder));
  Listing listing;
  for (const fs::directory_entry& child : children) {
    const fs::path& path = child.path();
    if (path.filename() == "lost+found") continue;  // At the root of a volume, and root's alone.
    if (IsOnnx(path)) listing[path.stem()].push_back(path);
    std::error_code ignored;
    if (child.is_symlink(ignored) || !child.is_regular_file(ignored)) {
      listing[path.filename()].push_back(path);
    }
  }
  return listing;
}

std::optional<Location> Locate(const std::string& name, const std::vector<fs::path>& entries) {
  std::optional<Location> found;
  for (const fs::path& entry : entries) {
    const bool is_folder = TypeOf(entry) == fs::file_type::directory;
    std::optional<Location> location;
    if (entry.filename() != name) {
      if (!is_folder) location = FlatLocation(entry);
    } else if (is_folder) {
      location = TritonLocation(entry);
    } else if (absl::Status status = CheckReachable(entry);
               !status.ok() && !entry.has_extension()) {
      location = Location{.problem = std::move(status)};  // It was a model's folder, most likely.
    }
    if (location && found) {
      found->problem =
          Invalid(entry.filename().string(), " and another file or folder have the same name");
    } else if (location) {
      found = std::move(location);
    }
  }
  if (found && (!IsUtf8(name) || std::ranges::any_of(name, absl::ascii_iscntrl))) {
    LOG_FIRST_N(WARNING, 10) << "passing over " << Quoted(name) << ": a name must be UTF-8 text";
    return std::nullopt;
  }
  return found;
}

Location LocationOfFile(const fs::path& file) {
  Location location = FlatLocation(file);
  const fs::path config = ModelFolderOf(FolderOf(file)) / kTritonSettings;
  if (TypeOf(location.settings) == fs::file_type::not_found &&
      TypeOf(config) != fs::file_type::not_found) {
    location.settings = config;
    location.is_triton = true;
  }
  return location;
}

std::vector<fs::path> FoldersOfHubFiles(const fs::path& network) {
  const bool is_folder = TypeOf(network) == fs::file_type::directory;
  if (!is_folder && SharesItsFolder(network)) return {};
  std::vector folders = {is_folder ? network : FolderOf(network)};
  if (fs::path above = ModelFolderOf(folders[0]); above != folders[0]) {
    folders.push_back(std::move(above));
  }
  return folders;
}

}  // namespace convlane::models
