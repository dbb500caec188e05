#pragma once

#include <cstdint>

#include "kernels/ops/primitive.h"

namespace convlane {

// x -> the same shape, in any type. To an integer type, values saturate and NaN gives 0.
struct Copy {
  enum class Rounding : uint8_t { kNearestEven, kTowardZero };
  Rounding rounding = Rounding::kNearestEven;
};

const Rules<Copy>& RulesOf(const Copy&);

}  // namespace convlane
