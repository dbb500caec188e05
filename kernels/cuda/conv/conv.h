// Chooses kernels for a program's convolutions.
#pragma once

#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/backend/task.h"
#include "kernels/cuda/target.h"

namespace convlane::cuda {

// Rewrites the program so that its Conv steps have operands that the kernels take, and returns
// tasks for all of those, and for any other steps that fuse with them. Each task runs in the place
// of its first step.
absl::StatusOr<std::vector<Task>> CompileConvs(Program& program, const Target& target);

}  // namespace convlane::cuda
