// The parameter `classes` of a request to a detector.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/request/parameters.h"

namespace convlane::models {

// A bit for each of `classes`, set if it is wanted. `labels` is empty, or has one for each.
absl::StatusOr<std::vector<uint64_t>> ReadClassFilter(ParameterReader& parameters, int classes,
                                                      std::span<const std::string> labels);

}  // namespace convlane::models
