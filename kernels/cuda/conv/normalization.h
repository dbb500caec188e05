// Finds the layer normalisations that a convolution can make up for.
#pragma once

#include <optional>

#include "kernels/cuda/conv/problem.h"
#include "kernels/ops/program.h"

namespace convlane::cuda::conv {

// `problem` reads results of `step` and nothing else. Gives it with that step's input in their
// place, if the step normalises each of those pixels, with a constant scale and shift.
std::optional<Problem> AfterNormalization(Problem problem, const Step& step,
                                          const Program& program);

}  // namespace convlane::cuda::conv
