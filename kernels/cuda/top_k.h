// TopK, a block for each row.
// Path:   each value and its index make a unique key -> a radix selection narrows the keys to at
//         most `capacity` -> bitonic sort, in shared memory or else in a workspace -> the first k.
#pragma once

#include "kernels/cuda/walk.h"

namespace convlane::cuda {

struct TopKParams {
  static constexpr int kMaxThreads = 1024;
  static constexpr int KeyBytes(DType dtype) { return dtype == DType::kInt64 ? 16 : 8; }

  Array x, y, indices;
  void* workspace = nullptr;  // [row, capacity] keys; null if they are in shared memory.
  int size = 0;
  int k = 0;
  unsigned capacity = 0;  // A power of two, at least k.
  bool largest = true;
  std::array<int, 3> strides{};  // Along the axis, in x, y and the indices.
  Walk<3> rows;
};

auto TopKKernel(DType dtype) -> void (*)(TopKParams);

}  // namespace convlane::cuda
