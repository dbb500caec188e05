// Makes a step's tasks from the engines that cuDNN has for it.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "kernels/backend/task.h"
#include "kernels/cuda/target.h"
#include "kernels/cudnn/engines.h"
#include "kernels/cudnn/lowering.h"

namespace convlane::cudnn {

struct Choices {
  Lowering lowering;
  Engines whole;  // For the lowering's graphs.
  Engines bare;
};

// With no engine, the tasks are our cuda kernels'. Temporaries are added to the program's buffers.
absl::StatusOr<std::vector<Task>> TasksFor(Program& program, int step, const Choices& choices,
                                           const cuda::Target& target);

}  // namespace convlane::cudnn
