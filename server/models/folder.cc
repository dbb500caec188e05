#include "server/models/folder.h"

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
#include "server/models/errors.h"
#include "server/models/files.h"

namespace convlane::models {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kTritonSettings = "config.pbtxt";

absl::StatusOr<std::vector<fs::path>> Children(const fs::path& folder) {
  std::vector<fs::path> children;
  std::error_code error;
  for (fs::directory_iterator it(folder, error); !error && it != fs::directory_iterator();
       it.increment(error)) {
    if (!it->path().filename().string().starts_with('.')) children.push_back(it->path());
  }
  if (error) return Invalid("cannot read the folder ", folder.string(), ": ", error.message());
  std::ranges::sort(children);
  return children;
}

fs::file_type TypeOf(const fs::path& path) {
  std::error_code ignored;
  return fs::status(path, ignored).type();
}

// Triton passes over numbers that start with 0.
std::optional<int64_t> VersionOf(const fs::path& folder) {
  const std::string name = folder.filename();
  int64_t version = 0;
  if (name.empty() || name[0] < '1' || name[0] > '9' || !absl::SimpleAtoi(name, &version))
    return {};
  return version;
}

Location FlatLocation(const fs::path& file) {
  return {.settings = fs::path(file).replace_extension(".pbtxt"), .versions = {{1, file}}};
}

std::optional<Location> TritonLocation(const fs::path& folder) {
  Location location{.settings = folder / kTritonSettings, .is_triton = true};
  for (const fs::path& child : Children(folder).value_or(std::vector<fs::path>())) {
    const std::optional<int64_t> version = VersionOf(child);
    if (!version) continue;
    if (TypeOf(child) == fs::file_type::directory) location.versions[*version] = child;
    location.problem.Update(CheckLink(child));
  }
  const fs::path bare = folder / "model.onnx";
  if (location.versions.empty() &&
      (TypeOf(bare) == fs::file_type::regular || !CheckLink(bare).ok())) {
    location.versions[1] = folder;
  }
  if (location.versions.empty() && location.problem.ok() &&
      TypeOf(location.settings) == fs::file_type::not_found)
    return {};
  return location;
}

}  // namespace

absl::StatusOr<std::map<std::string, Location, std::less<>>> ListModels(const fs::path& folder) {
  ASSIGN_OR_RETURN(const std::vector<fs::path> children, Children(folder));
  std::map<std::string, Location, std::less<>> models;
  for (const fs::path& child : children) {
    std::optional<Location> location;
    std::string name = child.filename();
    if (TypeOf(child) == fs::file_type::directory) {
      location = TritonLocation(child);
    } else if (absl::EndsWithIgnoreCase(name, ".onnx")) {
      location = FlatLocation(child);
      name = child.stem();
    } else if (absl::Status link = CheckLink(child); !link.ok() && !child.has_extension()) {
      location = Location{.problem = std::move(link)};  // It was a model's folder, most likely.
    }
    if (!location) continue;
    if (!IsUtf8(name) || std::ranges::any_of(name, absl::ascii_iscntrl)) {
      LOG_FIRST_N(WARNING, 10) << "passing over " << Quoted(name) << ": a name must be UTF-8 text";
      continue;
    }
    if (const auto [first, is_new] = models.try_emplace(name, *std::move(location)); !is_new) {
      first->second.problem =
          Invalid(child.filename().string(), " and another file or folder have the same name");
    }
  }
  return models;
}

Location LocationOfFile(const fs::path& file) {
  Location location = FlatLocation(file);
  std::error_code ignored;
  const fs::path folder = fs::absolute(file, ignored).lexically_normal().parent_path();
  const fs::path config = (VersionOf(folder) ? folder.parent_path() : folder) / kTritonSettings;
  if (TypeOf(location.settings) == fs::file_type::not_found &&
      TypeOf(config) != fs::file_type::not_found) {
    location.settings = config;
    location.is_triton = true;
  }
  return location;
}

}  // namespace convlane::models
