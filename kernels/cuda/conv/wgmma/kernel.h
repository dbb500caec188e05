// The Hopper convolution kernel's arguments and tiles. kernel.cuh describes the kernel.
#pragma once

#include <cuda.h>

#include <cstdint>

#include "kernels/cuda/conv/params.h"
#include "kernels/cuda/ptx/swizzle.h"

namespace convlane::cuda::conv {

// One warpgroup's product covers a subtile of this many pixels: 8 x 8, or a run in memory order.
inline constexpr int kSubtilePixels = 64;
inline constexpr int kPatchSide = 8;
inline constexpr int kMaxStages = 18;

// The terms in one stage of weights, whose products are unrolled. A term is one tap of one slab of
// channels, and a slab is a row of shared memory. Later entries are tested first.
struct Burst {
  int terms;
  int row_bytes;

  constexpr bool CanNormalize() const {
    return row_bytes == 128 ? terms <= 4 : row_bytes == 64 && terms == 1;
  }
};

inline constexpr Burst kBursts[] = {{1, 128}, {1, 32},  {3, 32},  {9, 32},  {1, 64},  {3, 64},
                                    {9, 64},  {5, 128}, {3, 128}, {2, 128}, {4, 128}, {9, 128}};
inline constexpr int kBurstCount = sizeof(kBursts) / sizeof(Burst);

// What one computing warpgroup holds.
struct WgmmaTile {
  DType dtype;
  int subtiles;
  int channels;

  constexpr int Sums() const {
    return subtiles * channels / 2 * (dtype == DType::kFloat16 ? 1 : 2);
  }
  // Such a tile takes the loaders' registers, and with them all of a multiprocessor's.
  constexpr bool IsLarge() const { return Sums() > 64; }
  // Two blocks of two warpgroups fit a multiprocessor.
  constexpr bool IsSmall() const {
    return dtype == DType::kFloat16 && subtiles == 1 && channels <= 64;
  }
  constexpr bool CanSplit() const { return subtiles == 1 && !IsLarge(); }
  // Whether a second convolution can follow on its sums, and how many channels of that it makes
  // at a time.
  constexpr bool TakesTail() const {
    return dtype == DType::kFloat16 && subtiles == 1 && channels != 96;
  }
  constexpr int TailChannels() const { return channels < 64 ? channels : 64; }
  constexpr bool Has(const Burst& burst) const {
    if (IsLarge()) return burst.terms == 1 && burst.row_bytes == 128;
    return dtype == DType::kFloat16 || burst.terms == 1 || burst.terms == 3;
  }
  constexpr int Threads(int warpgroups) const { return IsLarge() ? 384 : warpgroups * 128 + 64; }
};

inline constexpr WgmmaTile kWgmmaTiles[] = {
    {DType::kFloat16, 1, 32},  {DType::kFloat16, 1, 64},  {DType::kFloat16, 1, 96},
    {DType::kFloat16, 1, 128}, {DType::kFloat16, 1, 256}, {DType::kFloat16, 2, 32},
    {DType::kFloat16, 2, 64},  {DType::kFloat16, 2, 128}, {DType::kFloat32, 1, 32},
    {DType::kFloat32, 1, 64},  {DType::kFloat32, 1, 128},
};

enum class Load : uint8_t {
  kRows,      // The input is a plain matrix of pixels.
  kShortcut,  // Those, and then a second input's pixels at a stride.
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
  kBiasFull = kTurn + 2,
  kInboxFull,
  kBarrierCount,
};

// Shared memory starts with the barriers and the bias.
inline constexpr int kBiasOffset = 1024;
static_assert(kBarrierCount * 8 <= kBiasOffset);

constexpr int BiasBytes(const WgmmaTile& tile) {
  return static_cast<int>(BiasOfRow(tile.channels)) * 4;
}
constexpr int TailOffset(const WgmmaTile& tile) { return kBiasOffset + BiasBytes(tile); }

// A chunk of partial sums on its way to another block.
inline constexpr int kPartialBytes = kChunkPixels * kChunkChannels * 4;

// A queue of buffers in shared memory.
struct Stages {
  int first_units = 0;  // Of 16 bytes.
  int pitch_units = 0;
  int count = 0;
  int bytes = 0;     // That arrive in one.
  int refilled = 0;  // 1, or 0 if each is filled only once.
  Divisor divisor;   // Of count.

  constexpr int Pitch() const { return pitch_units * 16; }
};

// Each 64 bytes of arguments cost a cache miss on first use, so those used together lie together.
struct WgmmaParams {
  Stages input_stages;
  Stages weight_stages;
  int warpgroups = 1;
  bool alternate = false;  // The warpgroups take whole tiles in turn, rather than share each.
  Load load = Load::kRows;
  uint8_t burst = 0;  // In kBursts.

  // A step is the terms in one stage of input.
  Divisor splits;
  int steps = 0;
  int weight_stages_per_step = 0;
  int term_units = 0;  // From one term's input to the next's, in a burst.
  int three_terms_units = 0;
  int subtile_units = 0;
  uint32_t input_layout = 0;
  int tiles = 0;
  int first_subtile = 0;  // Tiles may run backwards.
  int subtile_step = 0;
  // From one burst's input to the next's: along a row of a halo's taps, and at the row's end.
  int bursts_per_row = 1;
  int burst_units = 0;
  int row_end_units = 0;

  // Which pixels and channels a block computes.
  Sections sections;
  Divisor tiles_per_section;
  Divisor patches_across;
  Divisor patches_down;
  int subtiles = 0;  // In the whole output.
  int subtiles_per_tile = 0;

  Divisor taps;
  int terms_per_step = 0;
  int terms_per_weight_stage = 0;
  int slab_channels = 0;
  int first_shortcut_channel = 0;
  int row_bytes = 0;
  int group_pitch = 0;  // Between a subtile's groups of 8 pixels.
  int inbox_offset = 0;
  int scatter_offset = 0;

  Epilogue epilogue;
  Geometry geometry;
};

// A 1x1 convolution of a block's own results, which stay in registers for it.
struct Tail {
  int bytes = 0;  // Of its packed bias and weights, which go to shared memory at TailOffset.
  int weights_offset = 0;
  int rows = 0;
  int channels = 0;
  bool keeps_input = false;  // Something else reads the first result, so it is stored too.
  Epilogue epilogue;
};

// A layer normalisation of each input pixel, which the block makes up for in its sums.
struct Normalizing {
  float share = 0;  // 1 over the number of channels.
  float epsilon = 0;
};

// What a kernel does besides its own convolution.
enum class Extra : uint8_t { kNone, kTail, kNormalize };

struct WgmmaArguments {
  CUtensorMap input;
  CUtensorMap weights;
  CUtensorMap shortcut;
  WgmmaParams params;
  Tail tail;
  Normalizing normalizing;
};

using WgmmaKernel = void (*)(WgmmaArguments);
WgmmaKernel WgmmaKernelFor(int tile_index, Ending ending);
// For a tile that TakesTail, and an ending before kOtherActivation.
WgmmaKernel WgmmaTailKernelFor(int tile_index, Ending ending);
// For an FP16 tile, and a quick ending with no residual.
WgmmaKernel WgmmaNormalizingKernelFor(int tile_index, Ending ending);

}  // namespace convlane::cuda::conv
