#pragma once

namespace convlane::cpu {

// How wide, with its sign, a weight may be for this processor to sum its products exactly: 8 bits
// with VNNI, and otherwise 7, because AVX2 adds pairs of products in 16 bits, which saturate.
int IntegerWeightBits();

}  // namespace convlane::cpu
