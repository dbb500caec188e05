// The arguments of the kernel for a network's first layer. stem_kernel.cu describes the kernel.
#pragma once

#include <cstdint>

#include "kernels/cuda/conv/params.h"

namespace convlane::cuda::conv {

inline constexpr int kStemThreads = 256;
inline constexpr int kStemSide = 16;     // Of a block's output pixels.
inline constexpr int kStemChannels = 4;  // A pixel in shared memory, padded with zeros.
inline constexpr int kStemPixelBytes = kStemChannels * 2;
inline constexpr int kStemStepTaps = 4;
inline constexpr int kStemStepBytes = kChunkChannels * kStemStepTaps * kStemPixelBytes;

struct StemParams {
  const void* input;
  const void* weights;  // [step, packed row, tap, channel]
  Epilogue epilogue;
  Geometry geometry;
  Sections sections;
  Divisor tiles_across;
  Divisor tiles_down;
  Divisor patch_width;
  int patch_pixels;
  int steps;
  // Shared memory starts with the weights.
  int patch_offset;
  int shifts_offset;
};

using StemKernel = void (*)(StemParams);
StemKernel StemKernelFor(bool input_is_half);

}  // namespace convlane::cuda::conv
