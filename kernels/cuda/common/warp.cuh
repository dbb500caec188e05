// Passes values of any type between a warp's lanes, all of which must take part.
#pragma once

#include <array>
#include <cstdint>

#include "kernels/cuda/common/elements.cuh"

namespace convlane::cuda {

inline constexpr int kWarp = 32;
inline constexpr unsigned kAllLanes = ~0U;

template <class T>
__device__ __forceinline__ T FromLaneXor(const T& value, int mask) {
  auto words = BitCast<std::array<uint32_t, sizeof(T) / 4>>(value);
  for (uint32_t& word : words) word = __shfl_xor_sync(kAllLanes, word, mask);
  return BitCast<T>(words);
}

}  // namespace convlane::cuda
