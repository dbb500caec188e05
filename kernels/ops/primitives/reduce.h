#pragma once

#include "kernels/ops/function.h"
#include "kernels/ops/primitive.h"
#include "kernels/ops/tensor.h"

namespace convlane {

// x -> x with each of `axes` (ascending) at size 1. kArgMax and kArgMin take one axis and give
// INT64; the others give x's type.
struct Reduce {
  Reduction reduction = Reduction::kSum;
  Dims axes;
};

const Rules<Reduce>& RulesOf(const Reduce&);

}  // namespace convlane
