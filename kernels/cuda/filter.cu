#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/filter.h"

namespace convlane::cuda {
namespace {

constexpr int kRun = FilterParams::kRun;
// The most rows of taps that are applied to one load of a column. A multiple of 4.
constexpr int kTapRowsAtOnce = 12;

using Quad = Pack<float, 4>;
using RowQuad = Pack<int, 4>;

constexpr int kZeros = INT32_MIN;

// Fills one column of the tile. `rows` are those to read, counted from that of `x` and multiplied
// by the element's size, or kZeros.
template <class T>
__device__ __forceinline__ void LoadColumn(const FilterParams& p, const T* x, bool zeros,
                                           const RowQuad* rows, Quad* column) {
  constexpr int kQuads = FilterParams::kRowsPerFetch / 4;
  const int quads = CeilDiv(p.rows_read(), 4);
#pragma unroll 1
  for (int first = 0; first < quads; first += kQuads) {
    std::conditional_t<std::is_integral_v<T>, int, T> values[kQuads][4] = {};
#pragma unroll
    for (int i = 0; i < kQuads; ++i) {
      const RowQuad quad = rows[first + i];
      for (int j = 0; j < 4; ++j) {
        const int row = quad.lanes[j];
        const T* source = PlusBytes(x, row, p.x_strides.row);
        if (!zeros && row != kZeros) values[i][j] = *source;
      }
    }
#pragma unroll
    for (int i = 0; i < kQuads; ++i) {
      Quad quad;
      for (int j = 0; j < 4; ++j) quad.lanes[j] = Convert<float>(values[i][j]);
      if (first + i < quads) column[first + i] = quad;
    }
  }
}

// Adds the products of the next `tap_rows` rows of taps, or of kTapRows if there are more. Each
// count has code of its own, for taps padded with zeros would spread NaN and waste FMAs.
template <int kTapRows = kTapRowsAtOnce>
__device__ __forceinline__ void Accumulate(const FilterParams& p, int tap_rows, const Quad* column,
                                           const Quad* taps, float (&sums)[kRun]) {
  if constexpr (kTapRows > 1) {
    if (tap_rows < kTapRows) return Accumulate<kTapRows - 1>(p, tap_rows, column, taps, sums);
  }
  const int next_pixel = p.strips.chunk.value() * p.column_quads();
#pragma unroll 1
  for (int across = 0; across < p.tap_columns; ++across) {
    Quad weights[CeilDiv(kTapRows, 4)];
#pragma unroll
    for (int i = 0; i < CeilDiv(kTapRows, 4); ++i) {
      weights[i] = BitCast<Quad>(__ldg(reinterpret_cast<const float4*>(taps + i)));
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
    taps += p.tap_quads();
  }
}

__global__ void __launch_bounds__(FilterParams::kMaxThreads, 4)
    Filter(const __grid_constant__ FilterParams p) {
  extern __shared__ RowQuad rows[];
  Quad* columns = reinterpret_cast<Quad*>(rows + p.table_quads());
  const Strips& strips = p.strips;
  const Strips::Tile tile = strips.TileOf(blockIdx.x);
  for (int i = threadIdx.x; i < 4 * p.table_quads(); i += blockDim.x) {
    const int row = BorderIndex(tile.top + i - p.tap_rows / 2, strips.height, p.border);
    reinterpret_cast<int*>(rows)[i] =
        i < p.rows_read() && row >= 0 ? (row - tile.top) * SizeOf(p.x.dtype) : kZeros;
  }
  __syncthreads();

  AwaitInputs();
#pragma unroll 1
  for (int i = threadIdx.x; i < p.columns_read(); i += blockDim.x) {
    Strips::Column source = strips.ColumnOf(tile, i);
    source.pixel = BorderIndex(source.pixel - p.tap_columns / 2, strips.width, p.border);
    const bool zeros = source.pixel < 0 || source.channel >= strips.channels;
    const int64_t x = OffsetOf(source, tile.top, p.x_strides);
    VisitPixelType(p.x.dtype, [&]<class T>(T) {
      LoadColumn(p, Elements<T>(p.x) + x, zeros, rows, columns + i * p.column_quads());
    });
  }
  __syncthreads();

  if (!strips.Stores(tile, threadIdx.x)) return;
  const Strips::Column result = strips.ColumnOf(tile, threadIdx.x);
  const Quad* column = columns + threadIdx.x * p.column_quads();
  const Quad* taps = reinterpret_cast<const Quad*>(p.taps) + int64_t{result.channel} * p.set_quads;
  const int height = min(strips.tile_rows, strips.out_height - tile.top);
#pragma unroll 1
  for (int run = 0; run < height; run += kRun) {
    float sums[kRun] = {};
#pragma unroll 1
    for (int tap = 0; tap < p.tap_rows; tap += kTapRowsAtOnce) {
      Accumulate(p, p.tap_rows - tap, column + (run + tap) / 4, taps + tap / 4, sums);
    }
    VisitPixelType(p.y.dtype, [&]<class T>(T) {
      T* y = Elements<T>(p.y) + OffsetOf(result, tile.top + run, p.y_strides);
#pragma unroll
      for (int i = 0; i < kRun; ++i) {
        const T value = Convert<T>(sums[i]);
        T* to = PlusBytes(y, i * sizeof(T), p.y_strides.row);
        if (i < height - run) *to = value;
      }
    });
  }
}

}  // namespace

auto FilterKernel() -> void (*)(FilterParams) { return Filter; }

}  // namespace convlane::cuda
