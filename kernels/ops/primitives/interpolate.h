#pragma once

#include "kernels/ops/primitive.h"

namespace convlane {

// x [N, C, H, W], rows INT32 [OH], row_weights FP32 [OH], columns INT32 [OW], column_weights
// FP32 [OW] -> [N, C, OH, OW]. Output row i is (1 - w) * x[r] + w * x[min(r + 1, H - 1)], with
// r = rows[i] and w = row_weights[i], and likewise across. The tables carry the resize mode.
struct Interpolate {};

const Rules<Interpolate>& RulesOf(const Interpolate&);

}  // namespace convlane
