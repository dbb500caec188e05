#pragma once

#include "kernels/ops/primitive.h"
#include "kernels/ops/tensor.h"

namespace convlane {

// x, scale, bias (all of one shape) -> (x - mean) / sqrt(variance + epsilon) * scale + bias,
// with the mean and variance taken over `axes` (ascending). Floats.
struct Normalize {
  Dims axes;
  float epsilon = 1e-5F;
};

const Rules<Normalize>& RulesOf(const Normalize&);

}  // namespace convlane
