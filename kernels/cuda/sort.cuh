// A bitonic sort by one block.
#pragma once

#include "kernels/cuda/warp.cuh"

namespace convlane::cuda {

// The steps of a merge of `run` keys that stay within a warp. This lane has the key at `place`.
template <class Key>
__device__ __forceinline__ Key MergeInWarp(Key key, int place, int run) {
#pragma unroll
  for (int gap = kWarp / 2; gap > 0; gap /= 2) {
    if (gap >= run) continue;
    const Key other = FromLaneXor(key, gap);
    const bool keeps_larger = ((place & gap) == 0) == ((place & run) == 0);
    if ((other > key) == keeps_larger) key = other;
  }
  return key;
}

// Sorts keys in shared memory, the largest first. `count` is a power of two and at least a warp,
// and the block is of whole warps. A thread may write every blockDim.x-th key, from its own number
// on, without a barrier before the call. Afterwards all may read any.
template <class Key>
__device__ __forceinline__ void SortFalling(Key* keys, int count) {
#pragma unroll 1
  for (int place = threadIdx.x; place < count; place += blockDim.x) {
    Key key = keys[place];
#pragma unroll
    for (int run = 2; run <= kWarp; run *= 2) key = MergeInWarp(key, place, run);
    keys[place] = key;
  }
  __syncthreads();
#pragma unroll 1
  for (int run = 2 * kWarp; run <= count; run *= 2) {
#pragma unroll 1
    for (int gap = run / 2; gap >= kWarp; gap /= 2) {
#pragma unroll 1
      for (int pair = threadIdx.x; pair < count / 2; pair += blockDim.x) {
        const int low = 2 * pair - (pair & (gap - 1));
        const Key a = keys[low];
        const Key b = keys[low + gap];
        if ((a < b) != ((low & run) == 0)) continue;
        keys[low] = b;
        keys[low + gap] = a;
      }
      __syncthreads();
    }
    __builtin_assume(run > kWarp);
#pragma unroll 1
    for (int place = threadIdx.x; place < count; place += blockDim.x) {
      keys[place] = MergeInWarp(keys[place], place, run);
    }
    __syncthreads();
  }
}

}  // namespace convlane::cuda
