#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/filter.h"
#include "kernels/ops/arithmetic.h"

namespace convlane::cuda {
namespace {

constexpr int kRun = FilterParams::kRun;
// The most rows of taps that are applied to one load of a column. A multiple of 4.
constexpr int kTapRowsAtOnce = 12;

using Quad = Pack<float, 4>;
using RowQuad = Pack<int, 4>;

constexpr int kZeros = INT32_MIN;

// Fills kQuads of a column with the values that `read(row)` gives.
template <int kQuads, class T, class Read>
__device__ __forceinline__ void Fill(Quad* column, Read read) {
  // Narrow integers would be packed together as they arrive, which waits for each.
  std::conditional_t<std::is_integral_v<T>, int, T> values[4 * kQuads];
#pragma unroll
  for (int row = 0; row < 4 * kQuads; ++row) values[row] = read(row);
#pragma unroll
  for (int i = 0; i < kQuads; ++i) {
    Quad quad;
    for (int j = 0; j < 4; ++j) quad.lanes[j] = Convert<float>(values[4 * i + j]);
    column[i] = quad;
  }
}

// `x` is the column's value in the tile's top row. `rows` are those to read, counted from there and
// multiplied by the element's size, or kZeros; null if none lies outside the image.
template <bool kShort, class T>
__device__ __forceinline__ void LoadColumn(const FilterParams& p, const T* x, const RowQuad* rows,
                                           Quad* column) {
  constexpr int kQuads = FilterParams::QuadsPerFetch(kShort);
  constexpr int kBytes = sizeof(T);
  const int quads = kShort ? kQuads : p.quads_read;
#pragma unroll 1
  for (int done = 0; done < quads; done += kQuads) {
    const int first = min(done, quads - kQuads);  // The last fetch overlaps the one before it.
    if (rows == nullptr) {
      const T* top = PlusBytes(x, (4 * first - (p.tap_rows >> 1)) * kBytes, p.x_strides.row);
      Fill<kQuads, T>(column + first, [&](int) {
        const T value = *top;
        top += p.x_strides.row;
        return value;
      });
    } else {
      Fill<kQuads, T>(column + first, [&](int i) {
        const int row = rows[first + i / 4].lanes[i % 4];
        const T* source = PlusBytes(x, row, p.x_strides.row);
        return row == kZeros ? T{} : *source;
      });
    }
  }
}

// Adds the products of the next `tap_rows` rows of taps, or of kMost if there are more. Each
// count has code of its own, for taps padded with zeros would spread NaN and waste FMAs.
template <int kMost, int kTapRows = 1>
__device__ __forceinline__ void Accumulate(const FilterParams& p, int tap_rows, const Quad* column,
                                           const Quad* taps, float (&sums)[kRun]) {
  if constexpr (kTapRows < kMost) {
    if (tap_rows != kTapRows)
      return Accumulate<kMost, kTapRows + 1>(p, tap_rows, column, taps, sums);
  }
  const int next_pixel = p.strips.chunk.value() * p.column_quads;
#pragma unroll 1
  for (int across = 0; across < p.tap_columns; ++across) {
    Quad weights[CeilDiv(kTapRows, 4)];
#pragma unroll
    for (int i = 0; i < CeilDiv(kTapRows, 4); ++i) {
      if (4 * i + 1 == kTapRows) {
        weights[i].lanes[0] = __ldg(taps[i].lanes);
      } else {
        weights[i] = BitCast<Quad>(__ldg(reinterpret_cast<const float4*>(taps + i)));
      }
    }
#pragma unroll
    for (int i = 0; i < CeilDiv(kRun + kTapRows - 1, 4); ++i) {
      const Quad values = column[i];
#pragma unroll
      for (int j = 0; j < 4; ++j) {
#pragma unroll
        for (int tap = 0; tap < kTapRows; ++tap) {
          const int out = 4 * i + j - tap;
          if (out < 0 || out >= kRun) continue;
          sums[out] = fmaf(values.lanes[j], weights[tap / 4].lanes[tap % 4], sums[out]);
        }
      }
    }
    column += next_pixel;
    taps += p.tap_quads;
  }
}

template <bool kShort>
__global__ void __maxnreg__(kShort ? 48 : 64) Filter(const __grid_constant__ FilterParams p) {
  extern __shared__ RowQuad rows[];
  Quad* columns = reinterpret_cast<Quad*>(rows + p.quads_read);
  const Strips& strips = p.strips;
  const Strips::Tile tile = strips.TileOf(blockIdx.x);
  const int first_row = tile.top - (p.tap_rows >> 1);
  const bool meets_edge = first_row < 0 || first_row > strips.height - 4 * p.quads_read;
  if (meets_edge) {
    for (int i = threadIdx.x; i < 4 * p.quads_read; i += blockDim.x) {
      const int row = BorderIndex(first_row + i, strips.height, p.border);
      reinterpret_cast<int*>(rows)[i] = row < 0 ? kZeros : (row - tile.top) * SizeOf(p.x.dtype);
    }
    __syncthreads();
  }

  AwaitInputs();
#pragma unroll 1
  for (int i = threadIdx.x; i < p.columns_read; i += blockDim.x) {
    Strips::Column source = strips.ColumnOf(tile, i);
    source.pixel = BorderIndex(source.pixel - (p.tap_columns >> 1), strips.width, p.border);
    Quad* column = columns + i * p.column_quads;
    if (source.pixel < 0 || source.channel >= strips.channels) {
#pragma unroll 1
      for (int quad = 0; quad < p.quads_read; ++quad) column[quad] = {};
      continue;
    }
    const int64_t x = OffsetOf(source, tile.top, p.x_strides);
    VisitPixelType(p.x.dtype, [&]<class T>(T) {
      const int ahead = p.prefetch_rows + threadIdx.x % kRun;
      if (p.prefetch_rows > 0 && ahead < strips.height - tile.top)
        PrefetchToL2(Elements<T>(p.x) + x + int64_t{ahead} * p.x_strides.row);
      LoadColumn<kShort>(p, Elements<T>(p.x) + x, meets_edge ? rows : nullptr, column);
    });
  }
  __syncthreads();

  if (!strips.Stores(tile, threadIdx.x)) return;
  const Strips::Column result = strips.ColumnOf(tile, threadIdx.x);
  const Quad* column = columns + threadIdx.x * p.column_quads;
  const Quad* taps = reinterpret_cast<const Quad*>(p.taps) + int64_t{result.channel} * p.set_quads;
  const int height = min(strips.tile_rows, strips.out_height - tile.top);
#pragma unroll 1
  for (int run = 0; run < (kShort ? kRun : height); run += kRun) {
    float sums[kRun] = {};
    if constexpr (kShort) {
      Accumulate<FilterParams::kShortTapRows>(p, p.tap_rows, column, taps, sums);
    } else {
#pragma unroll 1
      for (int tap = 0; tap < p.tap_rows; tap += kTapRowsAtOnce) {
        Accumulate<kTapRowsAtOnce>(p, p.tap_rows - tap, column + ((run + tap) >> 2),
                                   taps + (tap >> 2), sums);
      }
    }
    VisitPixelType(p.y.dtype, [&]<class T>(T) {
      T* y = Elements<T>(p.y) + OffsetOf(result, tile.top + run, p.y_strides);
      const auto store = [&](int count) {
#pragma unroll
        for (int i = 0; i < kRun && i < count; ++i, y += p.y_strides.row) {
          *y = Convert<T>(sums[i]);
        }
      };
      // A whole run needs no tests.
      height - run >= kRun ? store(kRun) : store(height - run);
    });
  }
}

}  // namespace

auto FilterKernel(bool is_short) -> void (*)(FilterParams) {
  return is_short ? Filter<true> : Filter<false>;
}

}  // namespace convlane::cuda
