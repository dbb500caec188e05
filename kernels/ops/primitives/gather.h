#pragma once

#include "kernels/ops/primitive.h"

namespace convlane {

// x, indices (INT32 or INT64) -> the indices' shape, in x's type: ONNX's GatherElements, with
// the other axes of equal size. Negative indices count from the end; the rest are clamped.
struct Gather {
  int axis = 0;
};

const Rules<Gather>& RulesOf(const Gather&);

}  // namespace convlane
