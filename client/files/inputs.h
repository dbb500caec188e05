// Finds the files that a command is to read.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

namespace convlane {

// Replaces each folder by the pictures and .npy files in it, told by their contents, in order of
// name. So that its fault shows, a file that is only named like one is listed too. `skip` gets a
// message for every other entry.
absl::StatusOr<std::vector<std::filesystem::path>> ListInputs(
    std::span<const std::string> paths, absl::FunctionRef<void(std::string_view)> skip);

}  // namespace convlane
