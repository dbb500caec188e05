// What `convlane-server --check` does.
#pragma once

#include <filesystem>
#include <string>

#include "absl/status/statusor.h"
#include "server/device/context.h"

namespace convlane::models {

// Loads an ONNX file, with the settings that it would be served with, and returns a report: its
// tensors, what it does with frames, the settings that are ignored, and its plan.
absl::StatusOr<std::string> CheckModel(const std::filesystem::path& file,
                                       engine::Backends& backends,
                                       const device::Context::Options& options);

}  // namespace convlane::models
