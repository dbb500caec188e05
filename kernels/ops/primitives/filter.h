#pragma once

#include "kernels/ops/function.h"
#include "kernels/ops/primitive.h"

namespace convlane {

// x [N, C, H, W], taps [1 or C, rows, columns] -> [N, C, H, W]
// A correlation anchored at (rows / 2, columns / 2). The taps are an FP32 constant. x and the
// result are FP32, FP16, UINT8 or UINT16; integer results round to even and saturate.
struct Filter {
  static constexpr int kMaxTaps = 63;
  Border border = Border::kZero;
};

const Rules<Filter>& RulesOf(const Filter&);

}  // namespace convlane
