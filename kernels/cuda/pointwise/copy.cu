#include "kernels/cuda/common/elements.cuh"
#include "kernels/cuda/pointwise/copy.h"

namespace convlane::cuda {
namespace {

template <class From, class To, int kLanes>
__global__ void __launch_bounds__(256) CopyRows(const __grid_constant__ CopyRowsParams p) {
  constexpr int kRows = CopyRowsParams::kRowsPerThread;
  const Item item = ItemOf(p.rows_at_once * p.threads_per_row.value());
  int first_row = item.number;
  std::array<Walk<2>::Offsets, kLanes> pattern{};
  if constexpr (kLanes > 1) {
    const auto [row, column] = p.threads_per_row.Divide(item.number);
    std::array<int, kLanes> numbers;
    for (int lane = 0; lane < kLanes; ++lane) numbers[lane] = column * kLanes + lane;
    pattern = p.pattern.At(numbers);
    first_row = row;
  }
  std::array<int, kRows> numbers;
  bool live[kRows];
  for (int i = 0; i < kRows; ++i) {
    const unsigned row = first_row + static_cast<unsigned>(p.rows_at_once) * i;
    live[i] = !item.spare && row < p.rows.count;
    numbers[i] = live[i] ? row : 0;
  }
  const auto rows = p.rows.At(numbers);

  AwaitInputs();
  From values[kRows][kLanes];
  for (int i = 0; i < kRows; ++i) {
    if (!live[i]) continue;
    for (int lane = 0; lane < kLanes; ++lane) {
      values[i][lane] = (Elements<From>(p.x) + pattern[lane][1])[rows[i][1]];
    }
  }
  for (int i = 0; i < kRows; ++i) {
    if (!live[i]) continue;
    Pack<To, kLanes> pack;
    for (int lane = 0; lane < kLanes; ++lane) {
      pack.lanes[lane] = Convert<To>(values[i][lane], p.toward_zero);
    }
    To* y = Elements<To>(p.y) + pattern[0][0] + rows[i][0];
    *reinterpret_cast<Pack<To, kLanes>*>(y) = pack;
#pragma unroll 1
    for (int repeat = 1; repeat < p.repeats; ++repeat) {
      *reinterpret_cast<Pack<To, kLanes>*>(y += p.repeat_stride) = pack;
    }
  }
}

template <class From, class To>
__global__ void __launch_bounds__(TransposeParams::kThreads)
    Transpose(const __grid_constant__ TransposeParams p) {
  constexpr int kTile = TransposeParams::kTile;
  constexpr int kWarps = TransposeParams::kThreads / kTile;
  constexpr int kPerThread = kTile / kWarps;
  // [column][row]. A word of padding puts a row's values in different banks.
  __shared__ From tile[kTile][kTile + 4 / sizeof(From)];

  const auto [rest, tile_row] = p.tiles_down.Divide(blockIdx.x);
  const auto [plane, tile_column] = p.tiles_across.Divide(rest);
  const auto [y_plane, x_plane] = p.planes.At(plane);
  const int top = tile_row * kTile;
  const int left = tile_column * kTile;
  const int rows = p.rows - top;
  const int columns = p.columns - left;
  const int lane = threadIdx.x % kTile;
  const int warp = threadIdx.x / kTile;
  const From* x = Elements<From>(p.x) + x_plane + int64_t{left} * p.x_column_stride + top + lane;
  To* y = Elements<To>(p.y) + y_plane + int64_t{top} * p.y_row_stride + left + lane;

  AwaitInputs();
  From values[kPerThread] = {};
  for (int i = 0; i < kPerThread; ++i) {
    const int column = warp + i * kWarps;
    if (lane < rows && column < columns) values[i] = x[int64_t{column} * p.x_column_stride];
  }
  for (int i = 0; i < kPerThread; ++i) tile[warp + i * kWarps][lane] = values[i];
  __syncthreads();
  for (int i = 0; i < kPerThread; ++i) {
    const int row = warp + i * kWarps;
    const To value = Convert<To>(tile[lane][row], p.toward_zero);
    if (lane < columns && row < rows) y[int64_t{row} * p.y_row_stride] = value;
  }
}

__global__ void __launch_bounds__(256) CopyBatch(const __grid_constant__ CopyBatchParams p) {
  const auto& [x, y, types, walk] = p.copies[blockIdx.y];
  const Item item = ItemOf(walk.count);
  const auto [to, from] = walk.At(item.number);

  AwaitInputs();
  if (item.spare) return;
  if (types.word_bytes != 0) {
    CopyWord(types.word_bytes, x, from, y, to);
  } else if (IsFloat(x.dtype)) {
    Store(y, to, Load<float>(x, from), types.toward_zero);
  } else {
    Store(y, to, Load<int64_t>(x, from));
  }
}

template <class From, class To = From>
CopyKernels KernelsFor() {
  if constexpr (sizeof(From) > sizeof(uint32_t)) {
    return {.rows = CopyRows<From, To, 1>};
  } else {
    return {.rows = CopyRows<From, To, 1>,
            .packed_rows = CopyRows<From, To, CopyRowsParams::kLanes>,
            .transpose = Transpose<From, To>};
  }
}

}  // namespace

CopyKernels CopyKernelsFor(const CopyTypes& types) {
  using enum DType;
  if (types.word_bytes == 1) return KernelsFor<uint8_t>();
  if (types.word_bytes == 2) return KernelsFor<uint16_t>();
  if (types.word_bytes == 4) return KernelsFor<uint32_t>();
  if (types.word_bytes == 8) return KernelsFor<uint64_t>();
  if (types.word_bytes == 16) return KernelsFor<uint4>();
  // The conversions that whole frames and feature maps go through.
  const auto is = [&](DType from, DType to) { return types.from == from && types.to == to; };
  if (is(kFloat32, kFloat16)) return KernelsFor<float, __half>();
  if (is(kFloat16, kFloat32)) return KernelsFor<__half, float>();
  if (is(kUint8, kFloat32)) return KernelsFor<uint8_t, float>();
  if (is(kUint8, kFloat16)) return KernelsFor<uint8_t, __half>();
  if (is(kFloat32, kUint8)) return KernelsFor<float, uint8_t>();
  if (is(kFloat16, kUint8)) return KernelsFor<__half, uint8_t>();
  if (is(kUint16, kFloat32)) return KernelsFor<uint16_t, float>();
  if (is(kUint16, kFloat16)) return KernelsFor<uint16_t, __half>();
  if (is(kFloat32, kUint16)) return KernelsFor<float, uint16_t>();
  if (is(kFloat16, kUint16)) return KernelsFor<__half, uint16_t>();
  return {};
}

auto CopyBatchKernel() -> void (*)(CopyBatchParams) { return CopyBatch; }

}  // namespace convlane::cuda
