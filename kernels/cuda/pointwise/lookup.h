// Kernels that read where a table tells them to: Gather and Interpolate.
#pragma once

#include "kernels/cuda/common/walk.h"

namespace convlane::cuda {

// An axis of x that a table indexes.
struct IndexedAxis {
  int size = 0;
  int stride = 0;
};

struct GatherParams {
  Array x, y, indices;
  int word_bytes = 0;  // What a thread copies, and what offsets in x and y count.
  IndexedAxis axis;
  Walk<3> walk;  // y, x at index 0, the indices.
};

struct InterpolateParams {
  // Single values share their index arithmetic with those below them.
  static constexpr int RowsPerThread(int lanes) { return lanes == 1 ? 4 : 1; }

  Array x, y;
  std::array<Array, 4> tables;  // In the order of the operation's inputs.
  std::array<int, 4> table_strides{};
  IndexedAxis rows, columns;
  int out_height = 0;
  int y_row_stride = 0;
  Walk<4> walk;  // y, x at its first pixel, the row and the column.
};

auto GatherKernel() -> void (*)(GatherParams);
auto InterpolateKernel(DType dtype, int lanes) -> void (*)(InterpolateParams);

}  // namespace convlane::cuda
