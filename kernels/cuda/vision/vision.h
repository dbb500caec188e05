// Tasks for PrepareFrame and Detect.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "kernels/backend/task.h"
#include "kernels/cuda/target.h"
#include "kernels/ops/program.h"

namespace convlane::cuda {

// Takes the step on any views, and adds its workspace to `program`.
absl::StatusOr<std::vector<Task>> PlanVision(Program& program, int step, const Target& target);

}  // namespace convlane::cuda
