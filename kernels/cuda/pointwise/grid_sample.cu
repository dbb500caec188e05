#include "kernels/cuda/common/elements.cuh"
#include "kernels/cuda/pointwise/grid_sample.h"

namespace convlane::cuda {
namespace {

template <int kTaps, int kAxes, int kLanes>
__global__ void __launch_bounds__(256) Sample(const __grid_constant__ GridSampleParams p) {
  const Item item = ItemOf(p.walk.count);
  const auto at = p.walk.At(item.number);

  AwaitInputs();
  if (item.spare) return;
  Floats<kLanes> sums{};
  ForEachTap<kTaps, kAxes>(
      p.op, p.axes.data(), [&](int i) { return p.grid[at[2] + int64_t{i} * p.coordinate_stride]; },
      [&](int64_t offset, float weight) {
        const Floats<kLanes> values = Unpack(Fetch<kLanes>(p.x, at[1] + offset), p.x.dtype);
        for (int lane = 0; lane < kLanes; ++lane) sums[lane] += weight * values[lane];
      });
  StoreFloats<kLanes>(p.y, at[0], sums);
}

// nvcc does not take a lambda with only these template parameters.
struct KernelFor {
  template <int kTaps, int kAxes>
  auto operator()() const -> void (*)(GridSampleParams) {
    return Sample<kTaps, kAxes, 1>;
  }
};

}  // namespace

auto GridSampleKernel(const GridSample& op, int axes) -> void (*)(GridSampleParams) {
  return VisitTapsAndAxes(op, axes, KernelFor());
}

auto BilinearPacksKernel() -> void (*)(GridSampleParams) { return Sample<2, 2, kFloatLanes>; }

}  // namespace convlane::cuda
