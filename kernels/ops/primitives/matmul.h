#pragma once

#include "kernels/ops/primitive.h"

namespace convlane {

// a [batch..., M, K], b [batch..., K, N] -> [batch..., M, N]. Floats, with equal batch axes.
struct MatMul {};

const Rules<MatMul>& RulesOf(const MatMul&);

}  // namespace convlane
