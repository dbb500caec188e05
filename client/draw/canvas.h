// Smooth lines and labels on a picture.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>

#include "kernels/ops/tensor.h"

namespace convlane {

using Colour = std::array<uint8_t, 3>;  // RGB

struct Point {
  float x = 0;  // The first pixel spans 0 to 1.
  float y = 0;
};

// Bright, and far from the colours of the neighbouring numbers.
Colour ColourOfClass(int64_t class_id);

// Draws into pixels that it shares with the caller. Whatever lies outside them is clipped.
class Canvas {
 public:
  explicit Canvas(Tensor rgb);  // UINT8 [height, width, 3]

  int height() const { return height_; }
  int width() const { return width_; }
  // Sizes follow the picture's, so that labels are legible at any resolution.
  float line_width() const;
  float label_height() const;

  void Blend(int x, int y, Colour colour, float opacity) {
    const auto weight = static_cast<int>(256 * opacity);
    uint8_t* pixel = pixels_ + (int64_t{y} * width_ + x) * 3;
    const auto mixed = [&](int i) {
      return (pixel[i] * (256 - weight) + colour[i] * weight + 128) >> 8;
    };
    const std::array blended = {mixed(0), mixed(1), mixed(2)};
    std::ranges::copy(blended, pixel);
  }
  void Line(Point from, Point to, float thickness, Colour colour);       // With round ends.
  void Box(Point top_left, Point bottom_right, Colour colour);           // Kept inside the picture.
  void Label(Point top_left, std::string_view text, Colour background);  // Likewise.

 private:
  float FontUnit() const;

  Tensor rgb_;
  uint8_t* pixels_;
  int height_;
  int width_;
};

}  // namespace convlane
