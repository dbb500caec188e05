#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/top_k.h"

namespace convlane::cuda {
namespace {

using WideKey = unsigned __int128;

constexpr int kDigitBits = 8;
constexpr int kDigits = 1 << kDigitBits;

// Larger for what RanksBefore lists earlier, and never 0. The value is in the upper half.
template <class Key, class T>
__device__ __forceinline__ Key KeyOf(T value, int index, bool largest) {
  using Bits = std::conditional_t<std::is_same_v<Key, WideKey>, uint64_t, uint32_t>;
  constexpr Bits kSign = Bits{1} << (8 * sizeof(Bits) - 1);
  Bits bits;
  if constexpr (std::is_integral_v<T>) {
    bits = static_cast<Bits>(value) ^ kSign;
  } else {
    const float number = Convert<float>(value);
    bits = __float_as_uint(fabsf(number)) | kSign;
    if (number < 0) bits = ~bits;
    if (IsNan(number)) bits = ~Bits{0};
  }
  return Key{largest ? bits : ~bits} << 8 * sizeof(Bits) | Key{~static_cast<uint32_t>(index)};
}

template <class Key, class Use>
__device__ __forceinline__ void ForEachKey(const TopKParams& p, int64_t row, Use use) {
  constexpr int kInFlight = 8;
#pragma unroll 1
  for (unsigned first = threadIdx.x; first < p.size; first += kInFlight * blockDim.x) {
    Key keys[kInFlight];
    VisitType(p.x.dtype, [&]<class T>(T) {
      if constexpr (std::is_same_v<T, int64_t> == std::is_same_v<Key, WideKey>) {
#pragma unroll
        for (int i = 0; i < kInFlight; ++i) {
          const int index = min(first + i * blockDim.x, p.size - 1U);
          keys[i] =
              KeyOf<Key>(Elements<T>(p.x)[row + int64_t{index} * p.strides[0]], index, p.largest);
        }
      }
    });
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (first + i * blockDim.x < p.size) use(keys[i]);
    }
  }
}

// The digit that the k-th best key has, and how many keys are above it and have it.
struct Cut {
  int digit;
  int above;
  int equal;
};

// By the first warp, each lane taking some digits, from the highest down.
__device__ __forceinline__ void FindCut(const int (&counts)[kDigits], int above, int k, Cut& cut) {
  constexpr int kPerLane = kDigits / 32;
  const int highest = kDigits - 1 - threadIdx.x * kPerLane;
  int own = 0;
  for (int i = 0; i < kPerLane; ++i) own += counts[highest - i];
  int through = own;
  for (int distance = 1; distance < 32; distance *= 2) {
    const int before = __shfl_up_sync(~0U, through, distance);
    if (threadIdx.x >= distance) through += before;
  }
  above += through - own;
  for (int i = 0; i < kPerLane; ++i) {
    const int equal = counts[highest - i];
    if (above < k && k <= above + equal) cut = {highest - i, above, equal};
    above += equal;
  }
}

// A key that at least k and at most `capacity` keys reach.
template <class Key>
__device__ __forceinline__ Key Threshold(const TopKParams& p, int64_t row) {
  __shared__ int counts[kDigits];
  __shared__ Cut cut;
  Key threshold = 0;
  int above = 0;
  unsigned reaching = p.size;
  for (int shift = 8 * sizeof(Key) - kDigitBits; reaching > p.capacity; shift -= kDigitBits) {
    for (int i = threadIdx.x; i < kDigits; i += blockDim.x) counts[i] = 0;
    __syncthreads();
    ForEachKey<Key>(p, row, [&](Key key) {
      const Key digit = (key ^ threshold) >> shift;
      if (digit < kDigits) atomicAdd(&counts[static_cast<int>(digit)], 1);
    });
    __syncthreads();
    if (threadIdx.x < 32) FindCut(counts, above, p.k, cut);
    __syncthreads();
    threshold |= static_cast<Key>(cut.digit) << shift;
    above = cut.above;
    reaching = cut.above + cut.equal;
  }
  return threshold;
}

template <class Key>
__device__ __forceinline__ void SortDescending(Key* keys, unsigned count) {
  for (unsigned half = 1; half < count; half *= 2) {
    for (unsigned distance = half; distance > 0; distance /= 2) {
      for (unsigned pair = threadIdx.x; pair < count / 2; pair += blockDim.x) {
        const unsigned low = 2 * pair - (pair & (distance - 1));
        const Key a = keys[low];
        const Key b = keys[low + distance];
        if ((a < b) != ((pair & half) == 0)) continue;
        keys[low] = b;
        keys[low + distance] = a;
      }
      __syncthreads();
    }
  }
}

template <class Key>
__global__ void __launch_bounds__(TopKParams::kMaxThreads)
    TopK(const __grid_constant__ TopKParams p) {
  extern __shared__ uint4 shared[];
  __shared__ unsigned kept;
  Key* keys = p.workspace ? static_cast<Key*>(p.workspace) + int64_t{blockIdx.x} * p.capacity
                          : reinterpret_cast<Key*>(shared);
  const auto [x, y, indices] = p.rows.At(blockIdx.x);

  AwaitInputs();
  for (unsigned i = threadIdx.x; i < p.capacity; i += blockDim.x) keys[i] = 0;
  if (threadIdx.x == 0) kept = 0;
  __syncthreads();
  const Key threshold = Threshold<Key>(p, x);
  ForEachKey<Key>(p, x, [&](Key key) {
    if (key >= threshold) keys[atomicAdd(&kept, 1)] = key;
  });
  __syncthreads();
  SortDescending(keys, p.capacity);
  for (int64_t i = threadIdx.x; i < p.k; i += blockDim.x) {
    const int64_t index = ~static_cast<uint32_t>(keys[i]);
    CopyWord(SizeOf(p.x.dtype), p.x, x + index * p.strides[0], p.y, y + i * p.strides[1]);
    Elements<int64_t>(p.indices)[indices + i * p.strides[2]] = index;
  }
}

}  // namespace

auto TopKKernel(DType dtype) -> void (*)(TopKParams) {
  return TopKParams::KeyBytes(dtype) == sizeof(WideKey) ? TopK<WideKey> : TopK<uint64_t>;
}

}  // namespace convlane::cuda
