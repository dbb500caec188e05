#include "kernels/cuda/common/elements.cuh"
#include "kernels/cuda/window/filter.h"
#include "kernels/ops/arithmetic.h"

namespace convlane::cuda {
namespace {

constexpr int kRun = FilterParams::kRun;
// The most rows of taps that are applied to one load of a column. A multiple of 4.
constexpr int kTapRowsAtOnce = 12;

using Quad = Pack<float, 4>;
using RowQuad = Pack<int, 4>;

constexpr int kZeros = INT32_MIN;

// The rows that a block reads, from the top of its halo. The whole block must construct it.
class TileRows {
 public:
  __device__ __forceinline__ TileRows(const FilterParams& p, const Strips::Tile& tile,
                                      RowQuad* table) {
    const int first = tile.top - (p.tap_rows >> 1);
    if (first >= 0 && first <= p.strips.height - 4 * p.quads_read) return;
    for (int i = threadIdx.x; i < 4 * p.quads_read; i += blockDim.x) {
      const int row = BorderIndex(first + i, p.strips.height, p.border);
      reinterpret_cast<int*>(table)[i] = row < 0 ? kZeros : (row - tile.top) * SizeOf(p.x.dtype);
    }
    __syncthreads();
    table_ = table;
  }

  // Counted from the tile's top and multiplied by the element's size, or kZeros. Null if no row
  // lies outside the image.
  __device__ const RowQuad* table() const { return table_; }

 private:
  const RowQuad* table_ = nullptr;
};

// kQuads of a column on their way to shared memory.
template <int kQuads>
class ColumnLoader {
 public:
  __device__ __forceinline__ ColumnLoader(const FilterParams& p, const Strips::Tile& tile,
                                          int column)
      : p_(p) {
    Strips::Column source = p.strips.ColumnOf(tile, column);
    source.pixel = BorderIndex(source.pixel - (p.tap_columns >> 1), p.strips.width, p.border);
    zeros_ = source.pixel < 0 || source.channel >= p.strips.channels;
    top_ = OffsetOf(source, tile.top, p.x_strides);
  }

  __device__ __forceinline__ void Fetch(const TileRows& rows, int first_quad) {
    if (zeros_) return;
    VisitPixelType(p_.x.dtype, [&]<class T>(T) {
      const Bits<T>* top = Elements<Bits<T>>(p_.x) + top_;
      const int stride = p_.x_strides.row;
      if (rows.table() == nullptr) {
        const Bits<T>* x =
            PlusBytes(top, (4 * first_quad - (p_.tap_rows >> 1)) * int{sizeof(T)}, stride);
#pragma unroll
        for (int i = 0; i < 4 * kQuads; ++i, x += stride) words_[i] = *x;
      } else {
#pragma unroll
        for (int i = 0; i < 4 * kQuads; ++i) {
          const int row = rows.table()[first_quad + i / 4].lanes[i % 4];
          const Bits<T>* x = PlusBytes(top, row, stride);
          words_[i] = row == kZeros ? 0 : *x;
        }
      }
    });
  }

  __device__ __forceinline__ void StoreTo(Quad* column) const {
    VisitPixelType(p_.x.dtype, [&]<class T>(T) {
#pragma unroll
      for (int i = 0; i < kQuads; ++i) {
        Quad quad;
        for (int j = 0; j < 4; ++j) {
          const uint32_t word = words_[4 * i + j];
          if constexpr (std::is_integral_v<T>) {
            quad.lanes[j] = static_cast<float>(word);
          } else {
            quad.lanes[j] = Convert<float>(BitCast<T>(static_cast<Bits<T>>(word)));
          }
        }
        column[i] = quad;
      }
    });
  }

 private:
  template <class T>
  using Bits = std::conditional_t<sizeof(T) == 4, uint32_t,
                                  std::conditional_t<sizeof(T) == 2, uint16_t, uint8_t>>;

  const FilterParams& p_;
  int64_t top_;
  bool zeros_;
  uint32_t words_[4 * kQuads] = {};
};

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
      weights[i] = taps[i];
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

__device__ __forceinline__ const Quad* TapsOf(const FilterParams& p, int channel) {
  return reinterpret_cast<const Quad*>(p.taps) + int64_t{channel} * p.set_quads;
}

// Stores the first `rows` sums, or all if there are more, downwards from `offset`.
__device__ __forceinline__ void StoreRun(const FilterParams& p, int64_t offset, int rows,
                                         const float (&sums)[kRun]) {
  VisitPixelType(p.y.dtype, [&]<class T>(T) {
    T* y = Elements<T>(p.y) + offset;
    const auto store = [&](int count) {
#pragma unroll
      for (int i = 0; i < kRun && i < count; ++i, y += p.y_strides.row) *y = Convert<T>(sums[i]);
    };
    // A whole run needs no tests.
    rows >= kRun ? store(kRun) : store(rows);
  });
}

__global__ void __launch_bounds__(FilterParams::kMaxThreads, 3)
    StreamingFilter(const __grid_constant__ FilterParams p) {
  extern __shared__ RowQuad table[];
  Quad* column = reinterpret_cast<Quad*>(table + p.quads_read) + threadIdx.x * p.column_quads;
  const Strips::Tile tile = p.strips.TileOf(blockIdx.x);
  const TileRows rows(p, tile, table);
  ColumnLoader<FilterParams::kStreamedQuads> loader(p, tile, threadIdx.x);
  const Strips::Column result = p.strips.ColumnOf(tile, threadIdx.x);
  const bool stores = p.strips.Stores(tile, threadIdx.x);
  // A warp's global loads return in order, so taps read from there would wait for the next run.
  Quad* taps = reinterpret_cast<Quad*>(table + p.quads_read) + p.columns_read * p.column_quads;
  const int tap_quads =
      p.set_quads == 0
          ? p.kept_tap_quads
          : min(p.strips.chunk.value(), p.strips.channels - tile.first_channel) * p.set_quads;
  for (int i = threadIdx.x; i < tap_quads; i += blockDim.x)
    taps[i] = TapsOf(p, tile.first_channel)[i];
  taps += (result.channel - tile.first_channel) * p.set_quads;
  int64_t y = OffsetOf(result, tile.top, p.y_strides);
  const int height = min(p.strips.tile_rows, p.strips.out_height - tile.top);

  AwaitInputs();
  // Each pass computes one run while the next is on its way; the first has none to compute.
#pragma unroll 1
  for (int run = -kRun;; run += kRun) {
    const bool more = run + kRun < height;
    if (more) loader.Fetch(rows, (run + kRun) >> 2);
    if (run >= 0 && stores) {
      float sums[kRun] = {};
      Accumulate<FilterParams::kStreamedTapRows>(p, p.tap_rows, column, taps, sums);
      StoreRun(p, y, height - run, sums);
      y += int64_t{kRun} * p.y_strides.row;
    }
    if (!more) return;
    if (run >= 0) __syncthreads();
    loader.StoreTo(column);
    __syncthreads();
  }
}

__global__ void __launch_bounds__(FilterParams::kMaxThreads, 4)
    TiledFilter(const __grid_constant__ FilterParams p) {
  constexpr int kQuads = FilterParams::kTiledQuads;
  extern __shared__ RowQuad table[];
  Quad* columns = reinterpret_cast<Quad*>(table + p.quads_read);
  const Strips::Tile tile = p.strips.TileOf(blockIdx.x);
  const TileRows rows(p, tile, table);

  AwaitInputs();
#pragma unroll 1
  for (int i = threadIdx.x; i < p.columns_read; i += blockDim.x) {
    ColumnLoader<kQuads> loader(p, tile, i);
#pragma unroll 1
    for (int done = 0; done < p.quads_read; done += kQuads) {
      const int first = min(done, p.quads_read - kQuads);  // The last overlaps the one before it.
      loader.Fetch(rows, first);
      loader.StoreTo(columns + i * p.column_quads + first);
    }
  }
  __syncthreads();

  if (!p.strips.Stores(tile, threadIdx.x)) return;
  const Strips::Column result = p.strips.ColumnOf(tile, threadIdx.x);
  const Quad* column = columns + threadIdx.x * p.column_quads;
  float sums[kRun] = {};
#pragma unroll 1
  for (int tap = 0; tap < p.tap_rows; tap += kTapRowsAtOnce) {
    Accumulate<kTapRowsAtOnce>(p, p.tap_rows - tap, column + (tap >> 2),
                               TapsOf(p, result.channel) + (tap >> 2), sums);
  }
  StoreRun(p, OffsetOf(result, tile.top, p.y_strides), p.strips.out_height - tile.top, sums);
}

}  // namespace

auto FilterKernel(bool streams) -> void (*)(FilterParams) {
  return streams ? StreamingFilter : TiledFilter;
}

}  // namespace convlane::cuda
