// The arguments and tiles of the kernels that take any convolution. See simt_kernel.cu and
// sliding_kernel.cu.
#pragma once

#include "kernels/cuda/conv/params.h"

namespace convlane::cuda::conv {

inline constexpr int kSimtThreads = 256;
inline constexpr int kSimtStepTerms = 16;
inline constexpr int kSlidingThreads = 128;
inline constexpr int kSlidingRun = 8;

struct SimtTile {
  int pixels;
  int channels;
  int thread_channels;

  constexpr int ThreadPixels() const { return pixels * channels / thread_channels / kSimtThreads; }
};

inline constexpr SimtTile kSimtTiles[] = {{128, 128, 8}, {64, 64, 4}, {128, 16, 4}, {32, 32, 4}};

struct SimtParams : PlainParams {
  Divisor group_in_channels;
  Divisor group_out_channels;
  bool input_vectors;  // Depthwise, and four adjacent channels load as one.
  // For the sliding kernel. Runs interleave: each stretch of a row has one for each phase.
  Divisor runs;
  Divisor phases;
  int threads;
  int column_step;  // In the input's elements, for a stride times a dilation.
  int tap_step;     // In the weights, for a stride.
};

using SimtKernel = void (*)(SimtParams);
SimtKernel SimtKernelFor(int tile_index);
// A thread a pixel and four output channels, which may lie in different groups.
SimtKernel DirectKernel();
// A thread one output channel of a run of pixels.
SimtKernel SlidingKernel(int taps_per_stride, DType dtype);

}  // namespace convlane::cuda::conv
