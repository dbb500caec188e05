// A radix selection and a bitonic sort, each by one block of whole warps.
#pragma once

#include "kernels/cuda/common/warp.cuh"

namespace convlane::cuda {

inline constexpr int kDigitBits = 8;
inline constexpr int kDigits = 1 << kDigitBits;

// The digit that the k-th best key has, and how many keys are above it and have it.
struct Cut {
  int digit;
  int above;
  int equal;
};

// By the first warp, each lane taking some digits, from the highest down.
__device__ __forceinline__ void FindCut(const int (&counts)[kDigits], int above, int k, Cut& cut) {
  constexpr int kPerLane = kDigits / kWarp;
  const int highest = kDigits - 1 - threadIdx.x * kPerLane;
  int own = 0;
  for (int i = 0; i < kPerLane; ++i) own += counts[highest - i];
  int through = own;
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const int before = __shfl_up_sync(kAllLanes, through, distance);
    if (threadIdx.x >= distance) through += before;
  }
  above += through - own;
  for (int i = 0; i < kPerLane; ++i) {
    const int equal = counts[highest - i];
    if (above < k && k <= above + equal) cut = {highest - i, above, equal};
    above += equal;
  }
}

// A key that at least k and at most `capacity` of `count` different keys reach, found a digit at a
// time. `for_each_key(use)` calls `use(key)` for this thread's share of them.
template <class Key, class ForEachKey>
__device__ __forceinline__ Key Threshold(int count, int k, int capacity, ForEachKey for_each_key) {
  __shared__ int counts[kDigits];
  __shared__ Cut cut;
  Key threshold = 0;
  int above = 0;
  int reaching = count;
  for (int shift = 8 * sizeof(Key) - kDigitBits; reaching > capacity; shift -= kDigitBits) {
    for (int i = threadIdx.x; i < kDigits; i += blockDim.x) counts[i] = 0;
    __syncthreads();
    for_each_key([&](Key key) {
      const Key digit = (key ^ threshold) >> shift;
      if (digit < kDigits) atomicAdd(&counts[static_cast<int>(digit)], 1);
    });
    __syncthreads();
    if (threadIdx.x < kWarp) FindCut(counts, above, k, cut);
    __syncthreads();
    threshold |= static_cast<Key>(cut.digit) << shift;
    above = cut.above;
    reaching = cut.above + cut.equal;
  }
  return threshold;
}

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

// Sorts keys in shared memory, the largest first. `count` is a power of two and at least a warp. A
// thread may write every blockDim.x-th key, from its own number on, with no barrier before the
// call.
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
