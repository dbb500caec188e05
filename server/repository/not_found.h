// Refusals for a model that is not there, which say what is.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "absl/status/status.h"
#include "server/repository/repository.h"

namespace convlane::models {

// Each begins with Triton's words, which its clients look for.
absl::Status UnknownModel(std::string_view name, std::span<const Repository::Entry> index);
absl::Status UnknownVersion(std::string_view name, int64_t version,
                            std::span<const Repository::Entry> index);
absl::Status TakesNoFrames(const Model& model);  // For NAME.frames.

}  // namespace convlane::models
