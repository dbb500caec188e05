// Depthwise convolution, for what oneDNN's depthwise kernels refuse: wide dilations and pads.
#pragma once

#include <cstdint>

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

void RunDepthwise(const Depthwise& problem);

}  // namespace convlane::cpu
