#include "kernels/cuda/common/elements.cuh"
#include "kernels/cuda/pointwise/lookup.h"

namespace convlane::cuda {
namespace {

__global__ void __launch_bounds__(256) Gather(const __grid_constant__ GatherParams p) {
  const Item item = ItemOf(p.walk.count);
  const auto [y, x, at] = p.walk.At(item.number);

  AwaitInputs();
  if (item.spare) return;
  const int64_t index = GatherIndex(Load<int64_t>(p.indices, at), p.axis.size);
  CopyWord(p.word_bytes, p.x, x + index * p.axis.stride, p.y, y);
}

// The two neighbours along an axis. Clamped, so that no table can point outside x.
__device__ std::array<int64_t, 2> Neighbours(int position, const IndexedAxis& axis) {
  const int first = min(max(position, 0), axis.size - 1);
  return {int64_t{first} * axis.stride, int64_t{min(first + 1, axis.size - 1)} * axis.stride};
}

template <class T, int kLanes>
__global__ void __launch_bounds__(256) Interpolate(const __grid_constant__ InterpolateParams p) {
  constexpr int kRows = InterpolateParams::RowsPerThread(kLanes);
  const Item item = ItemOf(p.walk.count);
  const auto [y, x, top, column] = p.walk.At(item.number);
  const auto entry = [&]<class Entry>(int table, int position, Entry) {
    return Elements<Entry>(p.tables[table])[int64_t{position} * p.table_strides[table]];
  };
  constexpr DType kType = sizeof(T) == 2 ? DType::kFloat16 : DType::kFloat32;

  AwaitInputs();
  if (item.spare) return;
  const auto columns = Neighbours(entry(2, column, int{}), p.columns);
  const float across = entry(3, column, float{});
  const Array sides[] = {{Elements<T>(p.x) + x + columns[0], kType},
                         {Elements<T>(p.x) + x + columns[1], kType}};
  float down[kRows];
  Fetched<kLanes> fetched[kRows][4];
#pragma unroll
  for (int row = 0; row < kRows; ++row) {
    const int position = min(static_cast<unsigned>(top) + row, p.out_height - 1U);
    const auto rows = Neighbours(entry(0, position, int{}), p.rows);
    down[row] = entry(1, position, float{});
    for (int i = 0; i < 4; ++i) fetched[row][i] = Fetch<kLanes>(sides[i % 2], rows[i / 2]);
  }
  // A neighbour of weight 0 is left out, so that its infinity or NaN cannot spread.
  const auto blend = [](float a, float b, float w) { return w == 0 ? a : (1 - w) * a + w * b; };
#pragma unroll
  for (int row = 0; row < kRows; ++row) {
    Floats<kLanes> corners[4];
    for (int i = 0; i < 4; ++i) corners[i] = Unpack(fetched[row][i], kType);
    Floats<kLanes> result;
    for (int lane = 0; lane < kLanes; ++lane) {
      result[lane] = blend(blend(corners[0][lane], corners[1][lane], across),
                           blend(corners[2][lane], corners[3][lane], across), down[row]);
    }
    if (row < p.out_height - static_cast<int>(top))
      StoreFloats<kLanes>(p.y, y + int64_t{row} * p.y_row_stride, result);
  }
}

}  // namespace

auto GatherKernel() -> void (*)(GatherParams) { return Gather; }

auto InterpolateKernel(DType dtype, int lanes) -> void (*)(InterpolateParams) {
  if (dtype == DType::kFloat16)
    return lanes == 1 ? Interpolate<__half, 1> : Interpolate<__half, kFloatLanes>;
  return lanes == 1 ? Interpolate<float, 1> : Interpolate<float, kFloatLanes>;
}

}  // namespace convlane::cuda
