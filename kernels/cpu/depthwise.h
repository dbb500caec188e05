// Depthwise convolution, with any dilation and pads: oneDNN's kernels refuse wide ones.
#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "kernels/ops/window.h"

namespace convlane::cpu {

// Everything is dense, with channels last.
struct Depthwise {
  Window rows;
  Window columns;
  int64_t images = 0;
  int64_t channels = 0;
  const float* x = nullptr;
  const float* weights = nullptr;  // [rows, columns, channels]
  const float* bias = nullptr;
  float* result = nullptr;
};

// Calls `finish(first, count)` on each run of results, while it is still in the cache.
void RunDepthwise(const Depthwise& problem, absl::FunctionRef<void(int64_t, int64_t)> finish);

}  // namespace convlane::cpu
