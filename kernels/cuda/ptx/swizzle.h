// How swizzled rows of shared memory are described to warpgroup products.
#pragma once

#include <cstdint>

namespace convlane::cuda {

// The upper word of a descriptor, for swizzled rows in groups of 8.
constexpr uint32_t DescriptorLayout(int row_bytes, int group_pitch) {
  const uint32_t swizzle = row_bytes == 128 ? 1 : row_bytes == 64 ? 2 : 3;
  return swizzle << 30 | group_pitch >> 4;
}

}  // namespace convlane::cuda
