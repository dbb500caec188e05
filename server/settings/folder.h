// Finds the models in a folder, in either layout.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace convlane::models {

// Where one model's files are. They need not exist.
struct Location {
  std::filesystem::path settings;
  // NAME.onnx, or in Triton's layout the folder of each version.
  std::map<int64_t, std::filesystem::path> versions;
  bool is_triton = false;
  absl::Status problem;  // Two things have this name, or its folder cannot be reached.

  int64_t highest_version() const { return versions.empty() ? 1 : versions.rbegin()->first; }
  bool operator==(const Location&) const = default;
};

// A folder's entries, by the name of the model that each may be.
using Listing = std::map<std::string, std::vector<std::filesystem::path>, std::less<>>;

// Passes over hidden files. It follows no link and reads no other folder, since those may hang.
absl::StatusOr<Listing> ListFolder(const std::filesystem::path& folder);

// Nothing if those entries of a listing are not a model.
std::optional<Location> Locate(const std::string& name,
                               const std::vector<std::filesystem::path>& entries);

// The settings that `file` would be served with, in either layout.
Location LocationOfFile(const std::filesystem::path& file);

// Where a network's config.json may be, nearest first. `network` is one of a Location's versions.
// None if it shares its folder with networks that are not just other forms of it.
std::vector<std::filesystem::path> FoldersOfHubFiles(const std::filesystem::path& network);

}  // namespace convlane::models
