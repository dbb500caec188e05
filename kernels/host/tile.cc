#include "kernels/host/tile.h"

#include <immintrin.h>

#include <algorithm>
#include <cstring>

#include "kernels/ops/formulas.h"
#include "kernels/ops/tensor.h"

namespace convlane::host {
namespace {

constexpr int kLanes = 8;

// to[i][j] = from[j][i] for 8 x 8 values of four bytes.
void TransposeSquare(Rows<float> to, Rows<const float> from) {
  for (int half = 0; half < kLanes; half += 4) {
    // Each register holds four values of rows i and i + 4, so the rest stays within its halves.
    const auto load = [&](int i) { return _mm256_loadu2_m128(from[i + 4] + half, from[i] + half); };
    const __m256 low01 = _mm256_unpacklo_ps(load(0), load(1));
    const __m256 high01 = _mm256_unpackhi_ps(load(0), load(1));
    const __m256 low23 = _mm256_unpacklo_ps(load(2), load(3));
    const __m256 high23 = _mm256_unpackhi_ps(load(2), load(3));
    _mm256_storeu_ps(to[half], _mm256_shuffle_ps(low01, low23, 0x44));
    _mm256_storeu_ps(to[half + 1], _mm256_shuffle_ps(low01, low23, 0xEE));
    _mm256_storeu_ps(to[half + 2], _mm256_shuffle_ps(high01, high23, 0x44));
    _mm256_storeu_ps(to[half + 3], _mm256_shuffle_ps(high01, high23, 0xEE));
  }
}

// `extent` is that of `to`, at least 8 x 8. The last squares overlap the ones before them.
void Transpose(Rows<float> to, Rows<const float> from, Extent extent) {
  for (int i = 0; i < extent.rows; i += kLanes) {
    const int row = std::min(i, extent.rows - kLanes);
    for (int j = 0; j < extent.columns; j += kLanes) {
      const int column = std::min(j, extent.columns - kLanes);
      TransposeSquare({to[row] + column, to.pitch}, {from[column] + row, from.pitch});
    }
  }
}

template <class T>
Rows<T> RowsOf(const Tile& tile) {
  return {reinterpret_cast<T*>(tile.data), tile.row_stride};
}

template <class T>
void MoveRow(T* to, int64_t to_stride, const T* from, int64_t from_stride, int count) {
  if (to_stride == 1 && from_stride == 1) {
    std::memcpy(to, from, count * sizeof(T));
  } else if (to_stride == 1 && from_stride == 0) {
    const T value = *from;
#pragma omp simd
    for (int i = 0; i < count; ++i) to[i] = value;
  } else {
#pragma GCC unroll 4
    for (int i = 0; i < count; ++i) to[i * to_stride] = from[i * from_stride];
  }
}

// Between tiles of one type.
void Move(const Tile& to, const Tile& from, Extent extent) {
  if (SizeOf(to.dtype) == sizeof(float) && std::min(extent.rows, extent.columns) >= kLanes) {
    if (to.column_stride == 1 && from.row_stride == 1) {
      return Transpose(RowsOf<float>(to), RowsOf<const float>(from.Transposed()), extent);
    }
    if (to.row_stride == 1 && from.column_stride == 1) {
      return Transpose(RowsOf<float>(to.Transposed()), RowsOf<const float>(from),
                       {extent.columns, extent.rows});
    }
  }
  VisitWidth(to.dtype, [&]<class T>(T) {
    for (int row = 0; row < extent.rows; ++row) {
      MoveRow(RowsOf<T>(to)[row], to.column_stride, RowsOf<const T>(from)[row], from.column_stride,
              extent.columns);
    }
  });
}

template <class To, class From>
void ConvertRow(To* to, const From* from, int count, Narrowing narrowing) {
  const auto each = [&](auto convert) {
#pragma omp simd
    for (int i = 0; i < count; ++i) to[i] = convert(from[i]);
  };
  if constexpr (std::is_integral_v<To> && std::is_same_v<From, float>) {
    const bool toward_zero = narrowing == Narrowing::kTowardZero;
    each([=](float x) { return Saturate<To>(x, toward_zero); });
  } else if (sizeof(To) >= sizeof(From) || std::is_same_v<To, float> ||
             narrowing == Narrowing::kWrap) {
    each([](From x) { return static_cast<To>(x); });
  } else if constexpr (std::is_integral_v<To> && std::is_same_v<From, int64_t>) {
    each([](int64_t x) { return Saturate<To>(x); });
  }
}

// The compiler does not vectorise these two.
void ConvertRow(float* to, const Half* from, int count, Narrowing /*narrowing*/) {
  int i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    const __m128i halves = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + i));
    _mm256_storeu_ps(to + i, _mm256_cvtph_ps(halves));
  }
  for (; i < count; ++i) to[i] = from[i];
}

void ConvertRow(Half* to, const float* from, int count, Narrowing /*narrowing*/) {
  int i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    const __m128i halves = _mm256_cvtps_ph(_mm256_loadu_ps(from + i), _MM_FROUND_TO_NEAREST_INT);
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to + i), halves);
  }
  for (; i < count; ++i) to[i] = static_cast<Half>(from[i]);
}

// Nor does it find the instructions that round and saturate.
void ConvertRow(uint8_t* to, const float* from, int count, Narrowing narrowing) {
  const auto whole = [&](int at) {
    // NaN stays, converts to the lowest integer, and so saturates to 0.
    return _mm256_cvtps_epi32(_mm256_min_ps(_mm256_set1_ps(255), _mm256_loadu_ps(from + at)));
  };
  int i = 0;
  for (; narrowing != Narrowing::kTowardZero && i + 4 * kLanes <= count; i += 4 * kLanes) {
    const __m256i bytes =
        _mm256_packus_epi16(_mm256_packs_epi32(whole(i), whole(i + kLanes)),
                            _mm256_packs_epi32(whole(i + 2 * kLanes), whole(i + 3 * kLanes)));
    _mm256_storeu_si256(
        reinterpret_cast<__m256i*>(to + i),
        _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
  }
  ConvertRow<uint8_t, float>(to + i, from + i, count - i, narrowing);
}

template <class To, class From>
void ConvertRows(const Tile& to, const Tile& from, Extent extent, Narrowing narrowing) {
  for (int row = 0; row < extent.rows; ++row) {
    ConvertRow(RowsOf<To>(to)[row], RowsOf<const From>(from)[row], extent.columns, narrowing);
  }
}

// Between tiles with adjacent columns, of which one has the type Hub.
template <class Hub>
void Convert(const Tile& to, const Tile& from, bool to_hub, Extent extent, Narrowing narrowing) {
  VisitDType(to_hub ? from.dtype : to.dtype, [&]<class T>(T) {
    if constexpr (!std::is_same_v<T, Hub> && (std::is_integral_v<T> || !std::is_integral_v<Hub>)) {
      (to_hub ? ConvertRows<Hub, T> : ConvertRows<T, Hub>)(to, from, extent, narrowing);
    }
  });
}

// Copies in two steps, by way of a dense tile of `dtype`.
void CopyThrough(DType dtype, const Tile& to, const Tile& from, Extent extent,
                 Narrowing narrowing) {
  alignas(64) std::array<std::byte, kTileElements * sizeof(int64_t)> scratch;
  const int columns = std::min(extent.columns, kTileElements);
  const int rows = kTileElements / columns;
  for (int row = 0; row < extent.rows; row += rows) {
    for (int64_t column = 0; column < extent.columns; column += columns) {
      const Extent part = {std::min(rows, extent.rows - row),
                           std::min(columns, static_cast<int>(extent.columns - column))};
      const Tile between = {dtype, scratch.data(), part.columns};
      CopyTile(between, {from.dtype, from.At(row, column), from.row_stride, from.column_stride},
               part, narrowing);
      CopyTile({to.dtype, to.At(row, column), to.row_stride, to.column_stride}, between, part,
               narrowing);
    }
  }
}

}  // namespace

void CopyTile(const Tile& to, const Tile& from, Extent extent, Narrowing narrowing) {
  if (to.dtype == from.dtype) return Move(to, from, extent);
  if (from.column_stride != 1) return CopyThrough(from.dtype, to, from, extent, narrowing);
  if (to.column_stride != 1) return CopyThrough(to.dtype, to, from, extent, narrowing);

  // Only conversions from and to FP32 and INT64 are compiled.
  const DType hub = IsFloat(to.dtype) || IsFloat(from.dtype) ? DType::kFloat32 : DType::kInt64;
  if (to.dtype != hub && from.dtype != hub) return CopyThrough(hub, to, from, extent, narrowing);
  VisitComputeType(
      hub, [&]<class Hub>(Hub) { Convert<Hub>(to, from, to.dtype == hub, extent, narrowing); });
}

}  // namespace convlane::host
