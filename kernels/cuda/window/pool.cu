#include "kernels/cuda/common/elements.cuh"
#include "kernels/cuda/window/pool.h"

namespace convlane::cuda {
namespace {

// How many of a window's taps lie less than `distance` past its start.
__device__ __forceinline__ int TapsWithin(int distance, const PoolParams::Axis& axis) {
  return distance <= 0 ? 0 : min(axis.taps, axis.dilation.Quotient(distance - 1) + 1);
}

template <class T, int kLanes>
__global__ void __launch_bounds__(256) Pool(const __grid_constant__ PoolParams p) {
  constexpr int kAxes = PoolParams::kAxes;
  constexpr int kTapsInFlight = 9;
  const Item item = ItemOf(p.count);
  auto [rest, inner_channel] = p.inner_channels.Divide(item.number);
  int64_t x = 0;
  int64_t y = 0;
  int taps[kAxes];  // Those inside the image.
  int64_t steps[kAxes];
  float divisor = 1;
#pragma unroll
  for (int i = kAxes - 1; i >= 0; --i) {
    taps[i] = 1;
    steps[i] = 0;
    if (i < kAxes - 2 && !p.has_depth) continue;
    const PoolParams::Axis& axis = p.axes[i];
    const auto [outer, position] = axis.out.Divide(rest);
    rest = outer;
    const int start = position * axis.stride - axis.pad_before;
    const int skipped = TapsWithin(-start, axis);
    taps[i] = TapsWithin(axis.in - start, axis) - skipped;
    steps[i] = int64_t{axis.dilation.value()} * axis.x_stride;
    divisor *= p.counts_pads ? TapsWithin(axis.in + axis.pad_after - start, axis) : taps[i];
    x += int64_t{start} * axis.x_stride + skipped * steps[i];
    y += int64_t{position} * axis.y_stride;
  }
  const auto [image, outer_channel] = p.outer_channels.Divide(rest);
  const Strips::Column column{.image = image, .channel = inner_channel + outer_channel};
  x += OffsetOf(column, 0, p.x_strides);
  y += OffsetOf(column, 0, p.y_strides);
  const float sign = p.minimum ? -1 : 1;
  float totals[kLanes];
  for (float& total : totals) total = p.averages ? 0 : -INFINITY;

  AwaitInputs();
  if (item.spare) return;
#pragma unroll 1
  for (int i = 0; i < taps[0]; ++i) {
#pragma unroll 1
    for (int j = 0; j < taps[1]; ++j) {
      const T* tap = Elements<T>(p.x) + x + i * steps[0] + j * steps[1];
      const int64_t next_row = steps[2] - (taps[3] - 1) * steps[3];
      int across = 0;
#pragma unroll 1
      for (int left = taps[2] * taps[3]; left > 0; left -= kTapsInFlight) {
        Pack<T, kLanes> packs[kTapsInFlight];
#pragma unroll
        for (int k = 0; k < kTapsInFlight; ++k) {
          if (kLanes == 1 && k >= left) break;
          if (k < left) packs[k] = *reinterpret_cast<const Pack<T, kLanes>*>(tap);
          across = across + 1 == taps[3] ? 0 : across + 1;
          tap += across == 0 ? next_row : steps[3];
        }
        const auto fold = [&](auto combine) {
#pragma unroll
          for (int k = 0; k < kTapsInFlight; ++k) {
            if (k >= left) break;
            for (int lane = 0; lane < kLanes; ++lane) {
              totals[lane] = combine(totals[lane], Convert<float>(packs[k].lanes[lane]));
            }
          }
        };
        if (p.averages) {
          fold([](float total, float value) { return total + value; });
        } else {
          fold([&](float total, float value) { return fmaxf(total, sign * value); });
        }
      }
    }
  }
  const float scale = p.averages ? 1 / fmaxf(divisor, 1) : sign;
  Pack<T, kLanes> result;
  for (int lane = 0; lane < kLanes; ++lane) result.lanes[lane] = Convert<T>(totals[lane] * scale);
  *reinterpret_cast<Pack<T, kLanes>*>(Elements<T>(p.y) + y) = result;
}

__device__ __forceinline__ int Clamp(int value, int low, int high) {
  return min(max(value, low), high);
}

// Calls `use(i, pointer)` for kRows rows of a column from `top` on. Those past the image repeat its
// edge, which a window that reaches them holds anyway.
template <int kRows, class T, class Use>
__device__ __forceinline__ void ForEachRow(const T* image, const ImageStrides& strides, int height,
                                           const Strips::Column& column, int top, Use use) {
  const int first = Clamp(top, 0, height - 1);
  const T* x = image + OffsetOf(column, first, strides);
  const int skipped = Clamp(first - top, 0, kRows) * sizeof(T);
  const int last = min(height - 1 - first, kRows) * sizeof(T);
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    use(i, PlusBytes(x, Clamp(i * static_cast<int>(sizeof(T)) - skipped, 0, last), strides.row));
  }
}

// What the separable kernels compare: one float, or 16 bytes of T.
template <class T, int kWords>
struct alignas(kWords * sizeof(uint32_t)) Cell {
  static constexpr bool kHalves = std::is_same_v<T, __half>;

  // Calls `visit(Stored{})` with the operand's element type. A float stands for any pixel type.
  template <class Visitor>
  static __device__ __forceinline__ void VisitStorage(DType dtype, Visitor visit) {
    if constexpr (kWords == 1) {
      VisitPixelType(dtype, visit);
    } else {
      visit(T{});
    }
  }

  template <class Stored>
  static __device__ __forceinline__ Cell Read(const Stored* from) {
    if constexpr (kWords == 1) {
      return BitCast<Cell>(Convert<float>(*from));
    } else {
      return *reinterpret_cast<const Cell*>(from);
    }
  }

  template <class Stored>
  __device__ __forceinline__ void Write(Stored* to) const {
    if constexpr (kWords == 1) {
      *to = static_cast<Stored>(BitCast<float>(*this));
    } else {
      *reinterpret_cast<Cell*>(to) = *this;
    }
  }

  static __device__ __forceinline__ Cell Lowest() {
    Cell cell;
    for (uint32_t& word : cell.words) word = kHalves ? 0xFC00FC00 : 0xFF800000;
    return cell;
  }

  __device__ __forceinline__ Cell NegatedIf(bool negate) const {
    const uint32_t signs = !negate ? 0 : kHalves ? 0x80008000 : 0x80000000;
    Cell cell = *this;
    for (uint32_t& word : cell.words) word ^= signs;
    return cell;
  }

  // NaN loses to any number.
  friend __device__ __forceinline__ Cell Max(Cell a, Cell b) {
    for (int i = 0; i < kWords; ++i) {
      if constexpr (kHalves) {
        a.words[i] =
            BitCast<uint32_t>(__hmax2(BitCast<__half2>(a.words[i]), BitCast<__half2>(b.words[i])));
      } else {
        a.words[i] =
            __float_as_uint(fmaxf(__uint_as_float(a.words[i]), __uint_as_float(b.words[i])));
      }
    }
    return a;
  }

  uint32_t words[kWords];
};

// Makes each of the first values the maximum of the kTaps from it on, given those of kWidth.
template <int kTaps, int kWidth = 1, class C, int kCount>
__device__ __forceinline__ void Slide(C (&values)[kCount]) {
  if constexpr (kWidth < kTaps) {
    constexpr int kStep = kWidth < kTaps - kWidth ? kWidth : kTaps - kWidth;
#pragma unroll
    for (int i = 0; i + kWidth + kStep <= kCount; ++i)
      values[i] = Max(values[i], values[i + kStep]);
    Slide<kTaps, kWidth + kStep>(values);
  }
}

// Taller windows are covered by several of kTapRows; a maximum does not mind their overlap.
template <class T, int kWords, int kTapRows>
__global__ void __launch_bounds__(SlidingMaxParams::kMaxThreads)
    SlidingMax(const __grid_constant__ SlidingMaxParams p) {
  using C = Cell<T, kWords>;
  constexpr int kRows = SlidingMaxParams::RowsPerTile(kWords > 1);
  constexpr int kRowsRead = kRows + kTapRows - 1;
  __shared__ C tall[kRows][SlidingMaxParams::kMaxThreads];

  const Strips& strips = p.strips;
  const Strips::Tile tile = strips.TileOf(blockIdx.x);
  const Strips::Column column = strips.ColumnOf(tile, threadIdx.x);
  const Strips::Column source{column.image, min(column.channel, strips.channels - 1),
                              Clamp(column.pixel - p.pad_left, 0, strips.width - 1)};
  C best[kRows];
  for (C& cell : best) cell = C::Lowest();

  AwaitInputs();
#pragma unroll 1
  for (int tap = 0; tap < p.tap_rows; tap += kTapRows) {
    const int top = tile.top - p.pad_top + min(tap, p.tap_rows - kTapRows);

    C values[kRowsRead];
    C::VisitStorage(p.x.dtype, [&]<class Stored>(Stored) {
      ForEachRow<kRowsRead>(Elements<Stored>(p.x), p.x_strides, strips.height, source, top,
                            [&](int i, const Stored* x) { values[i] = C::Read(x); });
    });
#pragma unroll
    for (C& value : values) value = value.NegatedIf(p.minimum);
    Slide<kTapRows>(values);
#pragma unroll
    for (int i = 0; i < kRows; ++i) best[i] = Max(best[i], values[i]);
  }
#pragma unroll
  for (int i = 0; i < kRows; ++i) tall[i][threadIdx.x] = best[i];
  __syncthreads();

  const auto [out_pixel, skipped] = p.stride_across.Divide(column.pixel);
  if (!strips.Stores(tile, threadIdx.x) || skipped != 0) return;
#pragma unroll 1
  for (int tap = 1; tap < p.tap_columns; ++tap) {
    const int neighbour = threadIdx.x + tap * strips.chunk.value();
#pragma unroll
    for (int i = 0; i < kRows; ++i) best[i] = Max(best[i], tall[i][neighbour]);
  }
  const Strips::Column result{column.image, column.channel, out_pixel};
  C::VisitStorage(p.y.dtype, [&]<class Stored>(Stored) {
    if (p.stride_down.value() > 1) {
      Stored* y = Elements<Stored>(p.y) + OffsetOf(result, 0, p.y_strides);
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        const auto [row, between] = p.stride_down.Divide(tile.top + i);
        if (between == 0 && i < strips.out_height - tile.top)
          best[i].NegatedIf(p.minimum).Write(y + int64_t{row} * p.y_strides.row);
      }
      return;
    }
    Stored* y = Elements<Stored>(p.y) + OffsetOf(result, tile.top, p.y_strides);
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      if (i >= strips.out_height - tile.top) break;
      best[i].NegatedIf(p.minimum).Write(PlusBytes(y, i * sizeof(Stored), p.y_strides.row));
    }
  });
}

template <class T>
__global__ void __launch_bounds__(NestedMaxParams::kMaxThreads)
    NestedMax(const __grid_constant__ NestedMaxParams p) {
  using C = Cell<T, 4>;
  constexpr int kRadius = NestedMaxParams::kMaxRadius;
  constexpr int kRows = 2 * kRadius + 1;
  extern __shared__ uint4 shared[];
  C* tall =
      reinterpret_cast<C*>(shared) + threadIdx.y * blockDim.x + threadIdx.x;  // [result][thread]
  const int threads = blockDim.x * blockDim.y;

  const Strips& strips = p.strips;
  const Strips::Tile tile = strips.TileOf(blockIdx.x);
  const Strips::Column column = strips.ColumnOf(tile, threadIdx.x);
  const int row = tile.top + threadIdx.y;
  const T* x[kRows];
  ForEachRow<kRows>(Elements<T>(p.x), p.x_strides, strips.height,
                    {column.image, min(column.channel, strips.channels - 1), column.pixel},
                    row - kRadius, [&](int i, const T* at) { x[i] = at; });

  AwaitInputs();
  C values[kRows] = {};
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    if (abs(i - kRadius) <= p.results[p.result_count - 1].radius) values[i] = C::Read(x[i]);
  }
  KeepLoadsTogether();
  C best = Max(C::Lowest(), values[kRadius]);
  int done = 0;
#pragma unroll
  for (int i = 1; i <= kRadius; ++i) {
    best = Max(best, Max(values[kRadius - i], values[kRadius + i]));
    if ((p.radii >> i & 1) != 0) tall[done++ * threads] = best;
  }
  __syncthreads();

  if (column.channel >= strips.channels || row >= strips.height) return;
  int neighbours[kRadius][2];
  for (int i = 0; i < kRadius; ++i) {
    neighbours[i][0] = -min(i + 1, column.pixel) * strips.chunk.value();
    neighbours[i][1] = min(i + 1, strips.width - 1 - column.pixel) * strips.chunk.value();
  }
#pragma unroll 1
  for (int result = 0; result < p.result_count; ++result, tall += threads) {
    const auto& [y, strides, radius] = p.results[result];
    best = tall[0];
#pragma unroll
    for (int i = 0; i < kRadius; ++i) {
      if (i < radius) best = Max(best, Max(tall[neighbours[i][0]], tall[neighbours[i][1]]));
    }
    best.Write(Elements<T>(y) + OffsetOf(column, row, strides));
  }
}

template <class T, int kWords>
auto SlidingMaxFor(int tap_rows) -> void (*)(SlidingMaxParams) {
  if constexpr (kWords == 1) {
    if (tap_rows >= 16) return SlidingMax<T, kWords, 16>;
  }
  if (tap_rows >= 9) return SlidingMax<T, kWords, 9>;
  if (tap_rows >= 5) return SlidingMax<T, kWords, 5>;
  return tap_rows >= 3 ? SlidingMax<T, kWords, 3> : SlidingMax<T, kWords, 1>;
}

}  // namespace

auto PoolKernel(DType dtype, bool packs) -> void (*)(PoolParams) {
  if (dtype == DType::kFloat32) return packs ? Pool<float, 4> : Pool<float, 1>;
  if (dtype == DType::kFloat16) return packs ? Pool<__half, 8> : Pool<__half, 1>;
  return dtype == DType::kUint8 ? Pool<uint8_t, 1> : Pool<uint16_t, 1>;
}

auto SlidingMaxKernel(DType dtype, bool packs, int tap_rows) -> void (*)(SlidingMaxParams) {
  if (!packs) return SlidingMaxFor<float, 1>(tap_rows);
  return dtype == DType::kFloat16 ? SlidingMaxFor<__half, 4>(tap_rows)
                                  : SlidingMaxFor<float, 4>(tap_rows);
}

auto NestedMaxKernel(DType dtype) -> void (*)(NestedMaxParams) {
  return dtype == DType::kFloat16 ? NestedMax<__half> : NestedMax<float>;
}

}  // namespace convlane::cuda
