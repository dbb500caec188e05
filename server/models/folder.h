// Finds the models in a folder, in either layout.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>

#include "absl/status/statusor.h"

namespace convlane::models {

// Where one model's files are. They need not exist.
struct Location {
  std::filesystem::path settings;
  // NAME.onnx, or in Triton's layout the folder of each version.
  std::map<int64_t, std::filesystem::path> versions;
  bool is_triton = false;
  absl::Status problem;  // Two things have this name, or a link to a folder is broken.

  bool operator==(const Location&) const = default;
};

// By name. Hidden files, and whatever is not a model, are passed over.
absl::StatusOr<std::map<std::string, Location, std::less<>>> ListModels(
    const std::filesystem::path& folder);

// The settings that `file` would be served with, in either layout.
Location LocationOfFile(const std::filesystem::path& file);

}  // namespace convlane::models
