#pragma once

#include <optional>
#include <vector>

#include "kernels/ops/tensor.h"

namespace convlane::graph {

// FP32 weights [K, ...] as whole numbers times a step for each of the K filters.
struct IntegerWeights {
  Tensor whole;  // FP32.
  std::vector<float> steps;
};

// Nothing unless the weights are that, to FP32's rounding, with numbers of `bits` bits. By now
// their DequantizeLinear has been folded, and perhaps transposed or scaled by a batch norm, so the
// steps are found from the values.
std::optional<IntegerWeights> AsIntegers(const Tensor& weights, int bits);

}  // namespace convlane::graph
