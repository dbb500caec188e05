#pragma once

#include <cstdint>

#include "kernels/ops/primitive.h"
#include "kernels/ops/window.h"

namespace convlane {

// x [N, C, in...] -> [N, C, out...], of x's type. Averages take floats; the others UINT8 and
// UINT16 too. Max and min ignore padding, and NaN beside other values; a window with nothing else
// gives the identity (minus infinity, or 0 for an integer, in a max).
struct Pool {
  enum class Kind : uint8_t { kMax, kMin, kAverage, kAverageWithPads };
  Kind kind = Kind::kMax;
  Windows windows;
};

const Rules<Pool>& RulesOf(const Pool&);

}  // namespace convlane
