#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/lookup.h"

namespace convlane::cuda {
namespace {

__global__ void __launch_bounds__(256) Gather(const __grid_constant__ GatherParams p) {
  const Item item = ItemOf(p.walk.count);
  const auto [y, x, at] = p.walk.At(item.number);

  AwaitInputs();
  if (item.spare) return;
  const int64_t index = GatherIndex(Load<int64_t>(p.indices, at), p.axis.size);
  CopyWord(SizeOf(p.x.dtype), p.x, x + index * p.axis.stride, p.y, y);
}

// The two neighbours along an axis. Clamped, so that no table can point outside x.
__device__ std::array<int64_t, 2> Neighbours(int position, const IndexedAxis& axis) {
  const int first = min(max(position, 0), axis.size - 1);
  return {int64_t{first} * axis.stride, int64_t{min(first + 1, axis.size - 1)} * axis.stride};
}

template <int kLanes>
__global__ void __launch_bounds__(256) Interpolate(const __grid_constant__ InterpolateParams p) {
  const Item item = ItemOf(p.walk.count);
  const auto offsets = p.walk.At(item.number);

  AwaitInputs();
  if (item.spare) return;
  const auto rows = Neighbours(Elements<int>(p.tables[0])[offsets[2]], p.rows);
  const float down = Elements<float>(p.tables[1])[offsets[3]];
  const auto columns = Neighbours(Elements<int>(p.tables[2])[offsets[4]], p.columns);
  const float across = Elements<float>(p.tables[3])[offsets[5]];
  Fetched<kLanes> fetched[4];
  for (int i = 0; i < 4; ++i) {
    fetched[i] = Fetch<kLanes>(p.x, offsets[1] + rows[i / 2] + columns[i % 2]);
  }
  Floats<kLanes> corners[4];
  for (int i = 0; i < 4; ++i) corners[i] = Unpack(fetched[i], p.x.dtype);
  // A neighbour of weight 0 is left out, so that its infinity or NaN cannot spread.
  const auto blend = [](float a, float b, float w) { return w == 0 ? a : (1 - w) * a + w * b; };
  Floats<kLanes> result;
  for (int lane = 0; lane < kLanes; ++lane) {
    result[lane] = blend(blend(corners[0][lane], corners[1][lane], across),
                         blend(corners[2][lane], corners[3][lane], across), down);
  }
  StoreFloats<kLanes>(p.y, offsets[0], result);
}

}  // namespace

auto GatherKernel() -> void (*)(GatherParams) { return Gather; }

auto InterpolateKernel(int lanes) -> void (*)(InterpolateParams) {
  return lanes == 1 ? Interpolate<1> : Interpolate<kFloatLanes>;
}

}  // namespace convlane::cuda
