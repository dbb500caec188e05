// Batched product of two activations, with FP32 sums. Products with weights are convolutions.
// Tile:   32x32 or 64x64 results, 4x4 for a thread. In the small tile four threads share each sum.
// Path:   any strides and float types -> registers, a slab ahead -> shared -> FMAs -> shared -> y.
// Two FP16 factors take the large tile on tensor cores instead, 16x32 results for a warp.
#pragma once

#include "kernels/cuda/common/walk.h"

namespace convlane::cuda {

struct MatMulParams {
  static constexpr int kThreads = 256;
  static constexpr int kSmallTile = 32;
  static constexpr int kLargeTile = 64;

  // a [M, K] or b [K, N], as lines (M or N of them) of depth K.
  struct Factor {
    // Whether values lie closer along the depth than across lines.
    constexpr bool along_depth() const {
      return (depth_stride < 0 ? -depth_stride : depth_stride) <
             (line_stride < 0 ? -line_stride : line_stride);
    }

    Array array;
    int lines = 0;
    int line_stride = 0;
    int depth_stride = 0;
    bool packed = false;  // Its closer axis has stride 1, and starts at multiples of kPackBytes.
    Divisor tiles;
  };

  Factor a, b;
  Array y;
  int y_row_stride = 0;
  int y_column_stride = 0;
  int depth = 0;
  // Long sums of few results are split: blockIdx.y takes this much of the depth.
  int span = 0;
  int split_stride = 0;  // In y.
  Walk<3> batch;         // y, a, b.
};

// For matrices that would leave a tile nearly empty: a thread for each result.
struct DotParams {
  Array a, b, y;
  int depth = 0;
  int a_depth_stride = 0;
  int b_depth_stride = 0;
  Walk<3> walk;  // y, a, b.
};

auto DotKernel() -> void (*)(DotParams);
auto MatMulKernel(int tile) -> void (*)(MatMulParams);
auto HalfMatMulKernel() -> void (*)(MatMulParams);

}  // namespace convlane::cuda
