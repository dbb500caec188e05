#pragma once

#include <cstdint>

#include "kernels/ops/primitive.h"

namespace convlane {

// x -> values, INT64 indices, with `axis` at size k: best first, and equals by rising index.
// NaN ranks above every number.
struct TopK {
  int axis = 0;
  int64_t k = 1;
  bool largest = true;
};

const Rules<TopK>& RulesOf(const TopK&);

}  // namespace convlane
