// The primitive at the start of a network that takes frames. Device code includes this file.
//
// It reads `table`, INT64 [N, words], where each row starts with a FrameRow. The table holds all
// that differs from one frame to the next, so that one plan serves every frame.
#pragma once

#include <array>
#include <cstdint>

#include "kernels/ops/primitive.h"

namespace convlane {

// table -> [N, 1 or 3, height, width], FP32 or FP16: each frame resized, padded and normalised.
struct PrepareFrame {
  enum class Colour : uint8_t { kRgb, kBgr, kGrey };
  enum class Interpolation : uint8_t {
    kLinear,      // OpenCV's resize: between the four nearest pixels, with no antialiasing.
    kLinearWarp,  // OpenCV's warps: the same, but the frame may turn, and its edges blend into the
                  // padding.
    kBilinear,    // Pillow's two filters, which widen as they shrink.
    kBicubic,
  };

  int height = 0;
  int width = 0;
  Colour colour = Colour::kRgb;
  Interpolation interpolation = Interpolation::kLinear;
  float pad_level = 0;
  // A level from 0 to 255 becomes level * scale + bias, by the result's channels.
  std::array<float, 3> scale = {1, 1, 1};
  std::array<float, 3> bias = {0, 0, 0};

  constexpr int channels() const { return colour == Colour::kGrey ? 1 : 3; }
  constexpr bool antialiases() const { return interpolation >= Interpolation::kBilinear; }
};

const Rules<PrepareFrame>& RulesOf(const PrepareFrame&);

}  // namespace convlane
