// The forms that three primitives take on codes: UINT8 values that stand for
// (code - zero point) * scale. An INT8 tensor's codes are 128 higher than its values.
//
// Only graph::UseEightBits makes these forms, and only for a back end that has kernels for them.
#pragma once

#include "kernels/ops/primitives/conv.h"
#include "kernels/ops/primitives/gather.h"

namespace convlane {

inline constexpr int kCodeCount = 256;

// A Conv whose x is codes has up to 3 spatial axes, and weights that are whole and fit INT8. It
// sums (x - x_zero) * weights in INT32, with padding that reads as x_zero. Each sum is multiplied
// by its channel's scale, and then come the bias, the activation and an FP32 residual, as for
// floats. The result is that value as FP32, or the codes of value / result_scale + result_zero.
//
// These are the places of the inputs that follow a Conv's usual ones.
struct IntegerConvInputs {
  explicit IntegerConvInputs(const Conv& conv)
      : scales(conv.residual == Conv::Residual::kNone ? Conv::kResidual : Conv::kResidual + 1) {}

  int scales;                     // FP32 [K]
  int result_scale = scales + 1;  // FP32 [1]
  int result_zero = scales + 2;   // INT32 [1]
  int x_zero = scales + 3;        // INT32 [1], from 0 to 255. It may be left out for 0.
};

// codes, table UINT8 [256] -> table[codes]. Any function of one quantised value is such a table.
inline constexpr Gather kLookup = {.axis = -1};

inline bool IsLookup(const Gather& gather) { return gather.axis == kLookup.axis; }

// An Elementwise kMulAdd may read codes as its first input, beside floats, and may give codes,
// which round to the nearest even and saturate. It quantises, dequantises and adds in that way.

}  // namespace convlane
