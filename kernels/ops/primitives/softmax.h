#pragma once

#include "kernels/ops/primitive.h"

namespace convlane {

// x -> the same shape. Floats.
struct Softmax {
  int axis = 0;
  bool log = false;
};

const Rules<Softmax>& RulesOf(const Softmax&);

}  // namespace convlane
