#include "kernels/cuda/common/sort.cuh"
#include "kernels/cuda/reduce/top_k.h"

namespace convlane::cuda {
namespace {

using WideKey = unsigned __int128;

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

template <class Key>
__device__ __forceinline__ int IndexOf(Key key) {
  return ~static_cast<uint32_t>(key);
}

// Puts a key at its place in one of a row's lists, or in the results if there is only one list.
template <class Key>
__device__ __forceinline__ void Emit(const TopKParams& p, int row, int list, int place, Key key) {
  if (place >= p.to.length) return;
  if (p.to.keys != nullptr) {
    static_cast<Key*>(p.to.keys)[(int64_t{row} * p.to.count.value() + list) * p.to.length + place] =
        key;
    return;
  }
  const auto [x, y, indices] = p.rows.At(row);
  const int64_t index = IndexOf(key);
  CopyWord(SizeOf(p.x.dtype), p.x, x + index * p.strides[0], p.y,
           y + int64_t{place} * p.strides[1]);
  Elements<int64_t>(p.indices)[indices + int64_t{place} * p.strides[2]] = index;
}

// Calls `use(key)` for this thread's share of the `count` values of a row from `start` on.
template <class Key, int kInFlight, class Use>
__device__ __forceinline__ void ForEachKey(const TopKParams& p, int64_t row, int start, int count,
                                           Use use) {
#pragma unroll 1
  for (int first = threadIdx.x; first < count; first += kInFlight * blockDim.x) {
    Key keys[kInFlight];
    VisitType(p.x.dtype, [&]<class T>(T) {
      if constexpr (std::is_same_v<T, int64_t> == std::is_same_v<Key, WideKey>) {
#pragma unroll
        for (int i = 0; i < kInFlight; ++i) {
          const int index = start + min(first + i * blockDim.x, count - 1U);
          keys[i] =
              KeyOf<Key>(Elements<T>(p.x)[row + int64_t{index} * p.strides[0]], index, p.largest);
        }
      }
    });
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (first + i * blockDim.x < count) use(keys[i]);
    }
  }
}

template <class Key>
__global__ void __launch_bounds__(TopKParams::kMaxThreads)
    Sort(const __grid_constant__ TopKParams p) {
  extern __shared__ uint4 shared[];
  __shared__ int kept;
  Key* keys = reinterpret_cast<Key*>(shared);
  const auto [row, list] = p.to.count.Divide(blockIdx.x);
  const int64_t x = p.rows.At(row)[0];
  const int start = list * p.to.span;
  const int count = min(p.to.span, p.size - start);
  for (int i = threadIdx.x; i < p.capacity; i += blockDim.x) keys[i] = 0;
  if (threadIdx.x == 0) kept = 0;

  AwaitInputs();
  if (count <= p.capacity) {
    ForEachKey<Key, 1>(p, x, start, count, [&](Key key) { keys[IndexOf(key) - start] = key; });
  } else {
    const auto for_each_key = [&](auto use) { ForEachKey<Key, 4>(p, x, start, count, use); };
    const Key threshold = Threshold<Key>(count, p.to.length, p.capacity, for_each_key);
    for_each_key([&](Key key) {
      if (key >= threshold) keys[atomicAdd(&kept, 1)] = key;
    });
    __syncthreads();
  }
  SortFalling(keys, p.capacity);
  for (int i = threadIdx.x; i < min(count, p.to.length); i += blockDim.x)
    Emit(p, row, list, i, keys[i]);
}

template <class Key>
__global__ void __launch_bounds__(TopKParams::kMaxThreads)
    Merge(const __grid_constant__ TopKParams p) {
  constexpr int kMerged = TopKParams::kMostMerged;
  constexpr int kKeys = TopKParams::kKeysPerMergingBlock;
  __shared__ int larger[kMerged][kKeys];
  const TopKParams::Lists& from = p.from;
  const auto [rest, part] = p.blocks_per_list.Divide(blockIdx.x);
  const auto [row, own] = from.count.Divide(rest);
  const auto keys_of = [&, row = row](int list) {
    return static_cast<const Key*>(from.keys) +
           (int64_t{row} * from.count.value() + list) * from.length;
  };
  const auto length_of = [&](int list) {
    return list < from.count.value() ? min(from.length, p.size - list * from.span) : 0;
  };
  const int place = part * kKeys + threadIdx.x;
  const bool live = place < length_of(own);
  const int other = own / kMerged * kMerged + threadIdx.y;
  const Key* others = keys_of(other);

  AwaitInputs();
  const Key key = live ? keys_of(own)[place] : 0;
  int low = 0;
  for (int high = live ? length_of(other) : 0; low < high;) {
    const int middle = low + (high - low) / 2;
    if (others[middle] > key) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  larger[threadIdx.y][threadIdx.x] = low;
  __syncthreads();
  if (threadIdx.y > 0 || !live) return;
  for (int list = 1; list < blockDim.y; ++list) low += larger[list][threadIdx.x];
  Emit(p, row, own / kMerged, low, key);
}

}  // namespace

auto SortKernel(DType dtype) -> void (*)(TopKParams) {
  return TopKParams::KeyBytes(dtype) == sizeof(WideKey) ? Sort<WideKey> : Sort<uint64_t>;
}

auto MergeKernel(DType dtype) -> void (*)(TopKParams) {
  return TopKParams::KeyBytes(dtype) == sizeof(WideKey) ? Merge<WideKey> : Merge<uint64_t>;
}

}  // namespace convlane::cuda
