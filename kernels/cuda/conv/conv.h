// Chooses kernels for a program's convolutions.
#pragma once

#include <vector>

#include "absl/status/status.h"
#include "kernels/backend/task.h"
#include "kernels/cuda/target.h"

namespace convlane::cuda {

// Adds the copies that give every Conv step operands that its kernels take.
absl::Status StageConvs(Program& program, const Target& target);

// Tasks for a staged program's Conv steps that are not yet `taken`, and for any other steps that
// fuse with them. Each task runs in the place of the first step that it lists.
std::vector<Task> CompileConvs(const Program& program, std::vector<bool> taken,
                               const Target& target);

}  // namespace convlane::cuda
