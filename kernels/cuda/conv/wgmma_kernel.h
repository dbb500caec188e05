// The Hopper convolution kernel's arguments and tiles. wgmma_kernel.cu describes the kernel.
#pragma once

#include <cuda.h>

#include <cstdint>

#include "kernels/cuda/conv/params.h"

namespace convlane::cuda::conv {

// One warpgroup's product covers a subtile of this many pixels: 8 x 8, or a run in memory order.
inline constexpr int kSubtilePixels = 64;
inline constexpr int kPatchSide = 8;
inline constexpr int kMaxStages = 24;
inline constexpr int kMaxStepTerms = 49;

// What one computing warpgroup holds.
struct WgmmaTile {
  bool is_half;
  int subtiles;
  int channels;

  constexpr int Sums() const { return subtiles * channels / 2 * (is_half ? 1 : 2); }
  // Such a tile takes the loaders' registers, and with them all of a multiprocessor's.
  constexpr bool IsLarge() const { return Sums() > 64; }
  // Two blocks of two warpgroups fit a multiprocessor.
  constexpr bool IsSmall() const { return is_half && subtiles == 1 && channels <= 64; }
  constexpr bool CanSplit() const { return subtiles == 1 && !IsLarge(); }
  constexpr int Threads(int warpgroups) const { return IsLarge() ? 384 : warpgroups * 128 + 64; }
};

inline constexpr WgmmaTile kWgmmaTiles[] = {
    {true, 1, 32}, {true, 1, 64},  {true, 1, 96},  {true, 1, 128}, {true, 1, 256},  {true, 2, 32},
    {true, 2, 64}, {true, 2, 128}, {false, 1, 32}, {false, 1, 64}, {false, 1, 128},
};

enum class Load : uint8_t {
  kRows,      // The input is a plain matrix of pixels.
  kHalo,      // A patch and its surroundings arrive once, for all taps.
  kIm2col2d,  // The copy engine gathers each tap's pixels.
  kIm2col3d,
};

// Indices of the barriers in shared memory.
enum WgmmaBarrier : uint8_t {
  kInputFull = 0,
  kInputFree = kMaxStages,
  kWeightsFull = 2 * kMaxStages,
  kWeightsFree = 3 * kMaxStages,
  kTurn = 4 * kMaxStages,  // One for each warpgroup.
  kInboxFull = kTurn + 2,
  kBarrierCount,
};

// A chunk of partial sums on its way to another block.
inline constexpr int kPartialBytes = kChunkPixels * kChunkChannels * 4;

// A queue of buffers in shared memory.
struct Stages {
  int offset = 0;
  int barrier_offset = 0;
  int count = 0;
  int pitch = 0;
  int bytes = 0;     // That arrive in one.
  int refilled = 0;  // 1, or 0 if each is filled only once.
  Divisor divisor;   // Of count.
};

struct WgmmaParams {
  Epilogue epilogue;

  // Which pixels and channels a block computes.
  Geometry geometry;
  Sections sections;
  Divisor tiles_per_section;
  Divisor patches_across;
  Divisor patches_down;
  int subtiles = 0;  // In the whole output.
  int tiles = 0;
  int subtiles_per_tile = 0;
  int warpgroups = 1;
  bool alternate = false;  // The warpgroups take whole tiles in turn, rather than share each.
  bool reverse = false;
  Load load = Load::kRows;

  // A term is one tap of one slab of channels, and a step is the terms in one input stage.
  Divisor splits;
  Divisor loads_per_slab;
  int steps = 0;
  int loads_per_step = 0;  // For each subtile.
  int terms_per_step = 0;
  int terms_per_weight_stage = 0;
  int weight_stages_per_step = 0;
  int slab_channels = 0;
  int row_bytes = 0;
  int short_step = 0;   // From this step on, rows of shared memory
  int short_bytes = 0;  // hold only this much.

  // Shared memory.
  Stages input_stages;
  Stages weight_stages;
  int subtile_pitch = 0;
  int group_pitch = 0;  // Between a subtile's groups of 8 pixels.
  int inbox_offset = 0;
  int scatter_offset = 0;
  int barrier_offset = 0;
  uint32_t input_layout = 0;  // Upper words of the matrix descriptors.
  uint32_t weight_layout = 0;
  uint32_t term_shifts[kMaxStepTerms] = {};  // To the next term's input, in 16-byte units.
};

struct WgmmaArguments {
  CUtensorMap input;
  CUtensorMap weights;
  WgmmaParams params;
};

using WgmmaKernel = void (*)(WgmmaArguments);
WgmmaKernel WgmmaKernelFor(int tile_index);

}  // namespace convlane::cuda::conv
