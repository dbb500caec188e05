// Conv with so few channels that oneDNN's vectors, which run along them, would be nearly empty:
// signals, grey images and volumes.
#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "kernels/ops/op.h"

namespace convlane::cpu {

// Everything is dense, with channels last.
struct Narrow {
  int64_t rows = 0;  // Of the result, through the batch and all spatial axes but the last.
  int in_channels = 0;
  int out_channels = 0;
  const float* x = nullptr;
  const float* weights = nullptr;  // [out_channels, in_channels, taps...]
  const float* bias = nullptr;
  float* result = nullptr;
};

bool IsNarrow(const Conv& conv, int64_t in_channels, int64_t out_channels);

// Calls `finish(first, count)` on each run of results, while it is still in the cache.
void RunNarrow(const Conv& conv, const Narrow& problem,
               absl::FunctionRef<void(int64_t, int64_t)> finish);

}  // namespace convlane::cpu
