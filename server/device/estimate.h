// Bounds a request's work by a cautious guess at its time.
#pragma once

#include "absl/status/status.h"
#include "kernels/backend/backend.h"
#include "kernels/ops/program.h"

namespace convlane::device {

inline constexpr double kDefaultWorkSeconds = 10;

double EstimateSeconds(const Program& program, bool on_host);

// RESOURCE_EXHAUSTED if the program may hold the back end's device for longer than `max_seconds`.
absl::Status CheckWork(const Program& program, const Backend& backend, double max_seconds);

}  // namespace convlane::device
