// GridSample's kernel: a thread takes one position, for one channel or a pack of them.
#pragma once

#include "kernels/cuda/common/walk.h"
#include "kernels/ops/primitives/grid_sample_taps.h"

namespace convlane::cuda {

struct GridSampleParams {
  Array x, y;
  const float* grid = nullptr;
  int coordinate_stride = 0;
  GridSample op;
  std::array<SampledAxis, GridSample::kMaxAxes> axes;  // Innermost first.
  Walk<3> walk;                                        // y, x at its first pixel, the grid.
};

// Only linear sampling of two axes, which networks spend their time in, takes packs.
auto GridSampleKernel(const GridSample& op, int axes) -> void (*)(GridSampleParams);
auto BilinearPacksKernel() -> void (*)(GridSampleParams);

}  // namespace convlane::cuda
