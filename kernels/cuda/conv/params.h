// The arguments that the convolution kernels have in common.
#pragma once

#include <cstdint>

#include "kernels/cuda/common/divisor.h"
#include "kernels/ops/activation.h"
#include "kernels/ops/dtype.h"

namespace convlane::cuda::conv {

// Tensor-core kernels work on chunks of 16 pixels by 32 output channels a warp.
inline constexpr int kChunkPixels = 16;
inline constexpr int kChunkChannels = 32;

// The channel of a chunk that column `column` of the product computes. The hardware gives a thread
// two columns of every eight; weights are packed in this order so that those are 8 adjacent
// channels, which it stores as one vector with no trip through shared memory.
constexpr int ChannelOfColumn(int column) {
  return column % 8 / 2 * 8 + column / 8 * 2 + column % 2;
}

// Tensor-core kernels find their bias in the layout of their sums: each pair of columns twice, once
// for each of a thread's pixels. Other kernels find one value a packed row.
constexpr int64_t BiasOfRow(int64_t row) { return row / 2 * 4 + row % 2; }

// Shared memory that each warp needs for Ending::kScattered.
inline constexpr int kScatterPitch = kChunkChannels + 4;
inline constexpr int kScatterBytes = kChunkPixels * kScatterPitch * 4;

struct Axis {
  Divisor out;
  Divisor taps;
  int in = 1;
  int stride = 1;
  int dilation = 1;
  int pad = 0;
  int64_t step = 0;  // Between the input's elements.
};

struct Geometry {
  Axis axes[4];  // Innermost first: x, y, z and a fourth. Those not in use have size 1.
  int64_t image_step = 0;
  int64_t channel_step = 0;
  Divisor image_pixels;  // Of the output.
  int pixels = 0;        // Of the output, in all images.
  int taps = 0;
};

// The convolution as independent dense products: one for each group, or for each run of small
// groups, whose weights are then block-diagonal.
struct Sections {
  int count = 1;
  int in_channels = 0;  // Of each but the last, which may be short.
  int out_channels = 0;
  int packed_rows = 0;  // out_channels, padded.
  int all_in_channels = 0;
  int all_out_channels = 0;

  constexpr int Rows() const { return count * packed_rows; }
};

// One block's share of the output channels.
struct ChannelTile {
  int first_in;
  int first_row;  // Of the packed weights and bias.
  int first_out;
  int end_out;  // Of the section.
};

constexpr ChannelTile ChannelTileAt(int index, const Divisor& tiles_per_section, int tile_channels,
                                    const Sections& sections) {
  const auto [section, tile] = tiles_per_section.Divide(index);
  const int end = (section + 1) * sections.out_channels;
  return {.first_in = section * sections.in_channels,
          .first_row = section * sections.packed_rows + tile * tile_channels,
          .first_out = section * sections.out_channels + tile * tile_channels,
          .end_out = end < sections.all_out_channels ? end : sections.all_out_channels};
}

// A tensor whose channels are adjacent and whose pixels are evenly spaced within an image.
struct PixelRows {
  char* data = nullptr;
  int64_t image_bytes = 0;
  int64_t pixel_bytes = 0;
  DType dtype = DType::kFloat32;
};

// How sums become the output. Each but the last two is straight-line code, for a single warp's
// branches would take longer than a small layer's products. Those store 16-byte vectors of FP16,
// and read the residual likewise.
enum class Ending : uint8_t {
  kClip,  // No activation and ReLU too.
  kAddThenClip,
  kSilu,
  kSiluThenAdd,
  kOtherActivation,  // Leaky ReLU, hard swish or GELU, with no residual.
  kVectors,          // Anything that stores 16-byte vectors.
  kScattered,        // Any alignment and channel count.
};

constexpr bool IsQuick(Ending ending) { return ending < Ending::kVectors; }

// What follows the sums.
struct Epilogue {
  PixelRows output;
  PixelRows residual;
  const float* bias = nullptr;  // See BiasOfRow.
  Activation activation;        // No activation and ReLU are given as clips.
  float scale = 1;  // Of the sums, bias included. Only kAddThenClip and the slow endings take one.
  bool residual_before = false;
  bool residual_after = false;
  Ending ending = Ending::kScattered;
};

// How the kernels that compute in plain FP32 begin their arguments.
struct PlainParams {
  const void* input = nullptr;
  DType input_dtype = DType::kFloat32;
  const float* weights = nullptr;  // [tap, channel of the group, packed row]
  Epilogue epilogue;
  Geometry geometry;
  Sections sections;
  Divisor channel_tiles;
  Divisor tiles_per_section;
  int terms = 0;
};

}  // namespace convlane::cuda::conv
