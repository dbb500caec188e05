// The arguments of the kernel for a network's first layer. stem_kernel.cu describes the kernel.
#pragma once

#include <cstdint>

#include "kernels/cuda/conv/params.h"

namespace convlane::cuda::conv {

inline constexpr int kStemThreads = 256;
inline constexpr int kStemSide = 16;  // Of a tile of output pixels.
// Of a tile's patch of input. Enough for 7x7 taps at stride 2.
inline constexpr int kStemMostPixels = 6 * kStemThreads;
inline constexpr int kStemChannels = 4;  // A pixel in shared memory, padded with zeros.
inline constexpr int kStemPixelBytes = kStemChannels * 2;
inline constexpr int kStemPatchBytes = kStemMostPixels * kStemPixelBytes;
inline constexpr int kStemStepTaps = 4;
inline constexpr int kStemBurstSteps = 3;  // With wgmma, steps come in multiples of this.

// As many as the registers allow.
constexpr int StemBlocksPerMultiprocessor(int group_channels) {
  return group_channels == 32 ? 3 : 2;
}

struct StemParams {
  const void* input;
  const void* packed;  // The bias, then the weights as [step, packed row, tap, channel].
  Epilogue epilogue;
  Geometry geometry;
  Sections sections;
  Divisor tiles_across;
  Divisor tiles_down;
  int tiles;
  Divisor patch_width;
  int patch_pixels;
  int steps;
  // Shared memory holds two patches, a copy of `packed`, and each tap's place in a patch.
  int weights_offset;  // In `packed`.
  int packed_bytes;
  int shifts_offset;  // From that copy's start. Zero weights fill the steps up to here.
};

using StemKernel = void (*)(StemParams);
// `group_channels` is those of one wgmma, 32 or 64, or 0 for mma.sync.
StemKernel StemKernelFor(DType input_dtype, int group_channels);

}  // namespace convlane::cuda::conv
