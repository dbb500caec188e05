// The online softmax and the result, on a warp's 16 queries. wgmma and mma.sync lay their sums out
// alike, so this serves both: element i of a thread's is in row lane / 4 + 8 * HalfOf(i) and in
// column ColumnOf(i).
#pragma once

#include <cfloat>
#include <type_traits>

#include "kernels/cuda/attention/params.h"
#include "kernels/cuda/common/floats.cuh"
#include "kernels/cuda/ptx/matrix.cuh"

namespace convlane::cuda::attention {

inline constexpr float kLog2E = 1.44269504F;

constexpr int HalfOf(int element) { return element / 2 % 2; }

__device__ __forceinline__ int ColumnOf(int element) {
  return element / 4 * 8 + element % 2 + threadIdx.x % 4 * 2;
}

// Within the tile of queries.
__device__ __forceinline__ int RowOf(int half) {
  return threadIdx.x % kTileThreads / 32 * 16 + threadIdx.x % 32 / 4 + 8 * half;
}

// Joins the values of the four threads that share a row.
template <class Join>
__device__ __forceinline__ float OverRow(float value, Join join) {
  value = join(value, __shfl_xor_sync(~0U, value, 1));
  return join(value, __shfl_xor_sync(~0U, value, 2));
}

using HeadOffsets = Walk<kSlots>::Offsets;

// Queries past the end get the last one's.
__device__ __forceinline__ const float* BiasRow(const Params& p, Slot slot, const HeadOffsets& head,
                                                int query) {
  return static_cast<const float*>(p.matrices[slot].data) + head[slot] +
         int64_t{min(query, p.queries - 1)} * p.matrices[slot].row_stride;
}

// Keys past the end get the last one's.
template <int kCount>
__device__ __forceinline__ void LoadBias(float (&bias)[kCount], const Params& p,
                                         const HeadOffsets& head, int first_query, int first_key) {
  const auto row_of = [&](Slot slot, int half) {
    return BiasRow(p, slot, head, first_query + RowOf(half));
  };
  const auto key_of = [&](int i) { return min(first_key + ColumnOf(i), p.keys - 1); };
  const float* first[] = {row_of(kFirstBias, 0), row_of(kFirstBias, 1)};
  const int first_stride = p.matrices[kFirstBias].column_stride;
  if (p.biases == 1) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) bias[i] = first[HalfOf(i)][key_of(i) * first_stride];
    return;
  }
  const float* second[] = {row_of(kSecondBias, 0), row_of(kSecondBias, 1)};
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    const auto [row, column] = p.grid_columns.Divide(key_of(i));
    bias[i] = first[HalfOf(i)][row * first_stride] +
              second[HalfOf(i)][column * p.matrices[kSecondBias].column_stride];
  }
}

// The bias of one tile of keys after another. Where a tile is a row of the keys' grid, the terms
// for the columns are the same in all, and stay in registers.
template <int kCount>
class TileBias {
 public:
  __device__ __forceinline__ TileBias(const Params& p, const HeadOffsets& head, int first_query)
      : p_(p), head_(head), first_query_(first_query) {
    if (!IsGridRow()) return;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      values_[i] = Row(kSecondBias, HalfOf(i))[ColumnOf(i) * p.matrices[kSecondBias].column_stride];
    }
  }

  __device__ __forceinline__ void Load(int first_key) {
    if (!IsGridRow()) return LoadBias(values_, p_, head_, first_query_, first_key);
    const int at = first_key / kKeysInTile * p_.matrices[kFirstBias].column_stride;
    for (int half = 0; half < 2; ++half) row_terms_[half] = Row(kFirstBias, half)[at];
  }

  __device__ __forceinline__ float operator[](int i) const {
    return values_[i] + row_terms_[HalfOf(i)];
  }

 private:
  static constexpr int kKeysInTile = 2 * kCount;

  // Without a second bias, the grid has one column.
  __device__ __forceinline__ bool IsGridRow() const {
    return p_.grid_columns.value() == kKeysInTile;
  }
  __device__ __forceinline__ const float* Row(Slot slot, int half) const {
    return BiasRow(p_, slot, head_, first_query_ + RowOf(half));
  }

  const Params& p_;
  const HeadOffsets& head_;
  int first_query_;
  float values_[kCount];
  float row_terms_[2] = {0, 0};
};

// Stands for a TileBias in kernels that have none.
struct NoBias {
  __device__ __forceinline__ NoBias(const Params&, const HeadOffsets&, int) {}
  __device__ __forceinline__ void Load(int) {}
};

template <int kCount>
__device__ __forceinline__ void HideKeysFrom(int count, float (&scores)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    if (ColumnOf(i) >= count) scores[i] = -INFINITY;
  }
}

// With kExact the peak is subtracted before any rounding, at one more instruction a score. FP32
// needs that, and so do masks that are huge but finite.
template <bool kExact>
class OnlineSoftmax {
 public:
  // A weight is 2 to the power of its score times `factor`, which is positive.
  __device__ __forceinline__ explicit OnlineSoftmax(float factor) : factor_(factor) {}

  // Turns a tile of scores into weights. Earlier sums must then be rescaled.
  template <int kCount>
  __device__ __forceinline__ void Weigh(float (&scores)[kCount]) {
    float peaks[4] = {scores[0], scores[1], scores[2], scores[3]};
#pragma unroll
    for (int i = 4; i < kCount; ++i) peaks[i % 4] = fmaxf(peaks[i % 4], scores[i]);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float peak = OverRow(fmaxf(peaks[2 * half], peaks[2 * half + 1]),
                                 [](float a, float b) { return fmaxf(a, b); });
      Raise(half, kExact ? peak : peak * factor_);
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const float peak = peak_[HalfOf(i)];
      scores[i] = Exp2(kExact ? (scores[i] - peak) * factor_ : fmaf(scores[i], factor_, -peak));
      total_[HalfOf(i)] += scores[i];
    }
  }

  template <int kCount>
  __device__ __forceinline__ void Rescale(float (&sums)[kCount]) const {
#pragma unroll
    for (int i = 0; i < kCount; ++i) sums[i] *= shrink_[HalfOf(i)];
  }

  __device__ __forceinline__ float4 State() const {
    return {peak_[0], peak_[1], total_[0], total_[1]};
  }

  // Takes in the State of the same queries over other keys, and gives the factor of each row's
  // sums over those. Its own sums must then be rescaled.
  __device__ __forceinline__ float2 Join(float4 other) {
    const auto join = [&](int half, float peak, float total) {
      Raise(half, peak);
      const float factor = Power(peak - peak_[half]);
      total_[half] += total * factor;
      return factor;
    };
    return {join(0, other.x, other.z), join(1, other.y, other.w)};
  }

  // What each row's sums are multiplied by in the end.
  __device__ __forceinline__ float2 Normalisers() const {
    const auto of = [&](int half) {
      const float total = OverRow(total_[half], [](float a, float b) { return a + b; });
      return total == 0 ? 0 : __fdividef(1, total);
    };
    return {of(0), of(1)};
  }

 private:
  __device__ __forceinline__ float Power(float distance) const {
    return Exp2(kExact ? distance * factor_ : distance);
  }

  __device__ __forceinline__ void Raise(int half, float peak) {
    peak = fmaxf(peak, peak_[half]);
    shrink_[half] = Power(peak_[half] - peak);
    total_[half] *= shrink_[half];
    peak_[half] = peak;
  }

  float factor_;
  float peak_[2] = {-FLT_MAX, -FLT_MAX};  // Finite, so that a row of minus infinity weighs nothing.
  float total_[2] = {0, 0};               // Of this thread's columns.
  float shrink_[2] = {1, 1};
};

// As the left operands of the second product, 16 keys each.
template <int kCount>
__device__ __forceinline__ void PackWeights(uint32_t (&packed)[kCount / 8][4],
                                            const float (&weights)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount / 2; ++i) {
    packed[i / 4][i % 4] = PackHalves(weights[2 * i], weights[2 * i + 1]);
  }
}

template <class Element, int kCount>
__device__ __forceinline__ void StoreResult(const float (&sums)[kCount], float2 normalisers,
                                            const Params& p, int64_t head_offset, int first_query,
                                            int first_column = 0) {
  const Matrices& result = p.matrices[kResult];
  const int columns = result.columns - first_column;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int query = first_query + RowOf(half);
    Element* row = static_cast<Element*>(result.data) + head_offset +
                   int64_t{query} * result.row_stride + first_column;
    const float factor = half == 0 ? normalisers.x : normalisers.y;
    const auto pair = [&](int i) { return float2{sums[i] * factor, sums[i + 1] * factor}; };
    if constexpr (std::is_same_v<Element, float>) {
#pragma unroll
      for (int i = 2 * half; i < kCount; i += 4) {
        if (query < p.queries && ColumnOf(i) < columns) {
          *reinterpret_cast<float2*>(row + ColumnOf(i)) = pair(i);
        }
      }
    } else {
      // Neighbours swap pairs, so that a row's four threads fill a whole 32-byte sector.
      const bool odd = threadIdx.x % 2 == 1;
#pragma unroll
      for (int i = 2 * half; i < kCount; i += 8) {
        const uint32_t low = PackHalves(pair(i).x, pair(i).y);
        const uint32_t high = PackHalves(pair(i + 4).x, pair(i + 4).y);
        const uint32_t other = __shfl_xor_sync(~0U, odd ? low : high, 1);
        const int column = i / 8 * 16 + (odd ? 8 : 0) + threadIdx.x % 4 / 2 * 4;
        if (query < p.queries && column < columns) {
          *reinterpret_cast<uint2*>(row + column) = {odd ? other : low, odd ? high : other};
        }
      }
    }
  }
}

}  // namespace convlane::cuda::attention
