#pragma once

#include <cstdint>

#include "kernels/ops/activation.h"
#include "kernels/ops/primitive.h"
#include "kernels/ops/window.h"

namespace convlane {

// x [N, C, in...], weights [K, C / groups, taps...], bias [K], residual? -> [N, K, out...]
// Weights and bias are FP32 constants. With an FP16 x the weights may be rounded to FP16, and sums
// are FP32; with an FP32 x the result is FP32-accurate. The residual has the result's shape.
struct Conv {
  enum class Residual : uint8_t { kNone, kBeforeActivation, kAfterActivation };
  enum Input : uint8_t { kX, kWeights, kBias, kResidual };

  static constexpr int kMaxWeightExponent = 60;

  Windows windows;
  int64_t groups = 1;
  Activation activation;
  Residual residual = Residual::kNone;
  // A back end that rounds the weights to FP16 first multiplies them by 2 to this power, and
  // divides the sums by as much, so that very small or very large weights keep their digits.
  int weight_exponent = 0;
};

const Rules<Conv>& RulesOf(const Conv&);

}  // namespace convlane
