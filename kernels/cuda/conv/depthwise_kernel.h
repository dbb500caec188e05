// The depthwise kernel's arguments and tiles. depthwise_kernel.cu describes the kernel.
#pragma once

#include "kernels/cuda/conv/params.h"

namespace convlane::cuda::conv {

inline constexpr int kDepthwiseThreads = 128;

struct DepthwiseTile {
  bool is_half;
  int taps;    // On both axes.
  int stride;  // Across.
  int run;     // Adjacent output pixels a thread.
};

// Short runs give small layers enough threads; long ones read less.
inline constexpr DepthwiseTile kDepthwiseTiles[] = {
    {true, 3, 1, 1},  {true, 3, 1, 4},  {true, 3, 2, 1},  {true, 3, 2, 4},  {true, 5, 1, 1},
    {true, 5, 1, 7},  {true, 5, 2, 1},  {true, 5, 2, 4},  {true, 7, 1, 2},  {true, 7, 1, 7},
    {false, 3, 1, 4}, {false, 3, 2, 2}, {false, 5, 1, 4}, {false, 5, 2, 2}, {false, 7, 1, 4},
};

struct DepthwiseParams {
  const void* input;
  const float* weights;  // [tap, channel]
  Epilogue epilogue;
  Geometry geometry;
  Divisor pieces;  // Of 4 channels, in a pixel.
  Divisor runs;    // In a row.
  int threads;
};

using DepthwiseKernel = void (*)(DepthwiseParams);
DepthwiseKernel DepthwiseKernelFor(int tile_index);

}  // namespace convlane::cuda::conv
