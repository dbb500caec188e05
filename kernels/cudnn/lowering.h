// Says steps in cuDNN's terms.
#pragma once

#include <optional>
#include <vector>

#include "kernels/backend/task.h"
#include "kernels/cudnn/graph.h"
#include "kernels/ops/program.h"

namespace convlane::cudnn {

// A convolution's sums in a temporary, which our kernels then crop and finish.
struct Sums {
  View whole;
  View wanted;
};

// Either graph, or both, may turn out to have no engine.
struct Lowering {
  std::optional<Graph> whole;  // Does all of the step.
  std::optional<Graph> bare;   // Writes `sums`.
  Sums sums;
  std::vector<Packing> packings;
};

// For StageOperands: cuDNN's fast engines take only aligned tensors with no gaps.
std::optional<View> NeededView(const Step& step, bool is_output, int index);

// For a staged step. It has no graph if cuDNN has no such operation.
Lowering Lower(const Step& step);

}  // namespace convlane::cudnn
