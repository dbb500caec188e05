// One thread's place in a team (see reduce.h), and what a team does together.
#pragma once

#include "kernels/cuda/common/elements.cuh"
#include "kernels/cuda/common/warp.cuh"
#include "kernels/cuda/reduce/reduce.h"

namespace convlane::cuda {

// Each thread carries kLanes groups.
template <int kViews, int kLanes = 1>
class Member {
 public:
  using Offsets = typename Walk<kViews>::Offsets;

  __device__ __forceinline__ explicit Member(const Teams<kViews>& teams) : teams_(teams) {
    const int set_bits = teams.interleave_bits + teams.member_bits;
    const unsigned set = blockIdx.x * (blockDim.x >> set_bits) + (threadIdx.x >> set_bits);
    const unsigned group = set << teams.interleave_bits | (threadIdx.x & (interleaved() - 1));
    rank_ = threadIdx.x >> teams.interleave_bits & (size() - 1);
    spare_ = group >= teams.groups.count;
    group_ = spare_ ? 0 : group;
    origin_ = teams.groups.At(group_);
    first_ = blockIdx.y * teams.span + rank_;
    end_ = spare_ ? 0 : min((blockIdx.y + 1) * teams.span, teams.values.count);
  }

  __device__ int size() const { return 1 << teams_.member_bits; }
  __device__ int rank() const { return rank_; }
  __device__ int group() const { return group_; }
  __device__ bool has_values() const { return first_ < end_; }
  __device__ bool leads() const { return rank_ == 0 && !spare_; }
  __device__ const Offsets& origin() const { return origin_; }

  // Which value of its group a member has in hand, and in which of its kLoadsInFlight slots.
  struct Place {
    int number;
    int slot;
  };

  // Calls `use(load(offsets), offsets, place)` for this member's values, with several loads made
  // before the first use.
  template <class Load, class Use>
  __device__ __forceinline__ void ForEach(Load load, Use use) const {
#pragma unroll 1
    for (unsigned first = first_; first < end_; first += kLoadsInFlight * size()) {
      std::array<int, kLoadsInFlight> numbers;
      for (int i = 0; i < kLoadsInFlight; ++i) numbers[i] = min(first + i * size(), end_ - 1);
      auto offsets = teams_.values.At(numbers);
      decltype(load(origin_)) loaded[kLoadsInFlight];
#pragma unroll
      for (int i = 0; i < kLoadsInFlight; ++i) {
        for (int view = 0; view < kViews; ++view) offsets[i][view] += origin_[view];
        loaded[i] = load(offsets[i]);
      }
#pragma unroll
      for (int i = 0; i < kLoadsInFlight; ++i) {
        if (first + i * size() < end_) use(loaded[i], offsets[i], Place{numbers[i], i});
      }
    }
  }

  // Calls `use(floats, offsets)` for this member's values of `x`.
  template <class Use>
  __device__ __forceinline__ void ForEachFloat(const Array& x, Use use) const {
    ForEach([&](const Offsets& at) { return Fetch<kLanes>(x, at[0]); },
            [&](const Fetched<kLanes>& fetched, const Offsets& at, Place) {
              use(Unpack(fetched, x.dtype), at);
            });
  }

  // Joins all members' values, and gives each the result. The whole block must call it.
  template <class T, class Join>
  __device__ __forceinline__ T Joined(T value, Join join) const {
    const int threads = interleaved() * size();
#pragma unroll 1
    for (int distance = interleaved(); distance < min(threads, kWarp); distance *= 2) {
      value = join(value, FromLaneXor(value, distance));
    }
    if (threads <= kWarp) return value;

    T(&partials)[kWarps][MaxInterleaved(kLanes)] = Partials<T>();
    const int warp = threadIdx.x / kWarp;
    const int team = threadIdx.x & (interleaved() - 1);
    if (threadIdx.x % kWarp == team) partials[warp][team] = value;
    __syncthreads();
    const int first_warp = warp & -(threads / kWarp);
    value = partials[first_warp][team];
#pragma unroll 3
    for (int i = 1; i < threads / kWarp; ++i) value = join(value, partials[first_warp + i][team]);
    __syncthreads();  // The next call writes the same memory.
    return value;
  }

  __device__ __forceinline__ Floats<kLanes> Sum(const Floats<kLanes>& values) const {
    return Joined(values, [](Floats<kLanes> a, const Floats<kLanes>& b) {
      for (int lane = 0; lane < kLanes; ++lane) a[lane] += b[lane];
      return a;
    });
  }

 private:
  static constexpr int kWarps = kMaxTeamThreads / kWarp;

  template <class T>
  static __device__ __forceinline__ auto& Partials() {
    __shared__ alignas(kPackBytes) T partials[kWarps][MaxInterleaved(kLanes)];
    return partials;
  }

  __device__ int interleaved() const { return 1 << teams_.interleave_bits; }

  const Teams<kViews>& teams_;
  Offsets origin_;
  int group_;
  int rank_;
  bool spare_;
  unsigned first_;
  unsigned end_;
};

}  // namespace convlane::cuda
