// Kernels that read where a table tells them to: Gather and Interpolate. A thread for each result.
#pragma once

#include "kernels/cuda/walk.h"

namespace convlane::cuda {

// An axis of x that a table indexes.
struct IndexedAxis {
  int size = 0;
  int stride = 0;
};

struct GatherParams {
  Array x, y, indices;
  IndexedAxis axis;
  Walk<3> walk;  // y, x at index 0, the indices.
};

struct InterpolateParams {
  Array x, y;
  std::array<Array, 4> tables;  // In the order of the operation's inputs.
  IndexedAxis rows, columns;
  Walk<6> walk;  // y, x at its first pixel, the tables.
};

auto GatherKernel() -> void (*)(GatherParams);
auto InterpolateKernel(int lanes) -> void (*)(InterpolateParams);

}  // namespace convlane::cuda
