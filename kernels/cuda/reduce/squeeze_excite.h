// Squeeze-and-excite, y = x * gate(hidden(mean of x over its pixels)), in two launches.
// Tile:    kChunk channels of a span of one image's pixels, in both.
// Squeeze: sums the tile and multiplies by its channels' weights. The hidden layer is linear up to
//          its activation, so these parts can be added later.
// Excite:  adds the image's parts, works out the gates of its own channels, and scales the tile.
// Order:   a block's weights go to registers before the wait; no block reads them all.
// Limits:  x and y of one type, in aligned packs of kFloatLanes; at most kThreads hidden values.
#pragma once

#include "kernels/cuda/window/strips.h"
#include "kernels/ops/activation.h"

namespace convlane::cuda {

// The grid is chunks by spans by images.
struct SqueezeExciteParams {
  static constexpr int kThreads = 256;
  static constexpr int kChunk = 32;
  static constexpr int kPixelsInFlight = 4;  // For each thread.
  static constexpr int kPixelsPerRound = kPixelsInFlight * kThreads * kFloatLanes / kChunk;
  static constexpr int kMaxAdders = 16;  // Threads that share the sum of a hidden value's parts.

  // The packed constants, as indices of floats. Padding is 0.
  constexpr int64_t HiddenWeight(int unit, int channel) const {
    return (int64_t{channel / 4} * hidden + unit) * 4 + channel % 4;
  }
  constexpr int64_t GateWeight(int channel, int unit) const {
    return weight_count + (int64_t{unit / 4} * padded_channels + channel) * 4 + unit % 4;
  }
  constexpr int64_t HiddenBias(int unit) const { return 2 * weight_count + unit; }
  constexpr int64_t GateBias(int channel) const { return HiddenBias(hidden) + channel; }

  Array x, y;
  ImageStrides x_strides, y_strides;  // Only image and pixel.
  const float* constants = nullptr;
  float* parts = nullptr;  // [image, span, chunk, 4 << quad_bits]
  int channels = 0;
  int padded_channels = 0;
  int hidden = 0;     // Padded to whole warps.
  int quad_bits = 0;  // The hidden values that are not padding fit in 4 << quad_bits.
  int64_t weight_count = 0;
  int pixels = 0;
  float pixel_share = 0;  // 1 / pixels
  int span = 0;
  Activation hidden_activation, gate_activation;
};

auto SqueezeKernel(DType dtype) -> void (*)(SqueezeExciteParams);
auto ExciteKernel(DType dtype) -> void (*)(SqueezeExciteParams);

}  // namespace convlane::cuda
