// The mma.sync convolution kernel's arguments and tiles. mma_kernel.cu describes the kernel.
#pragma once

#include "kernels/cuda/conv/params.h"

namespace convlane::cuda::conv {

inline constexpr int kMmaThreads = 128;
inline constexpr int kMmaRowBytes = 128;  // One pixel's or output channel's terms in a stage.

struct MmaTile {
  DType dtype;  // FP32 needs sm_80.
  // How the four warps share the tile's pixels, its channels and each stage's terms.
  int warps_down;
  int warps_across;
  int warps_deep;
  // Chunks a warp.
  int slices;
  int chunks;
  int stages;              // With cp.async. Without, there are two.
  bool in_halves = false;  // The input's pixels start on 8 bytes, not 16. Needs sm_80.

  constexpr int Pixels() const { return warps_down * slices * kChunkPixels; }
  constexpr int Channels() const { return warps_across * chunks * kChunkChannels; }
  constexpr int StageBytes() const { return (Pixels() + Channels()) * kMmaRowBytes; }
  constexpr int Stages(int capability) const { return capability >= 80 ? stages : 2; }
  constexpr int SharedBytes(int capability) const {
    const int epilogue = 4 * (kScatterBytes + (warps_deep > 1 ? slices * chunks * 2048 : 0));
    const int loop = Stages(capability) * StageBytes();
    return loop > epilogue ? loop : epilogue;
  }
};

inline constexpr MmaTile kMmaTiles[] = {
    {DType::kFloat16, 2, 2, 1, 4, 2, 3},       {DType::kFloat16, 4, 1, 1, 2, 2, 3},
    {DType::kFloat16, 4, 1, 1, 2, 1, 3},       {DType::kFloat16, 2, 2, 1, 2, 1, 4},
    {DType::kFloat16, 2, 1, 2, 2, 1, 6},       {DType::kFloat16, 1, 1, 4, 2, 1, 8},
    {DType::kFloat16, 1, 1, 4, 1, 1, 8},       {DType::kFloat32, 4, 1, 1, 2, 2, 3},
    {DType::kFloat32, 4, 1, 1, 2, 1, 3},       {DType::kFloat32, 2, 1, 2, 2, 1, 4},
    {DType::kFloat32, 1, 1, 4, 2, 1, 4},       {DType::kFloat16, 4, 1, 1, 2, 2, 3, true},
    {DType::kFloat16, 4, 1, 1, 2, 1, 3, true}, {DType::kFloat16, 1, 1, 4, 2, 1, 8, true},
    {DType::kFloat32, 4, 1, 1, 2, 1, 3, true},
};

struct MmaParams {
  const void* input;
  const void* weights;  // [step, packed row, kMmaRowBytes]
  Epilogue epilogue;
  Geometry geometry;
  Sections sections;
  Divisor channel_tiles;
  Divisor tiles_per_section;
  Divisor vectors_per_tap;  // Of 16 bytes.
  int steps;
  int stages;
};

using MmaKernel = void (*)(MmaParams);
MmaKernel MmaKernelFor(int tile_index);

}  // namespace convlane::cuda::conv
