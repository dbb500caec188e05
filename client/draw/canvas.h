// Smooth lines on a picture.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "client/draw/colours.h"
#include "kernels/ops/tensor.h"

namespace convlane {

struct Point {
  float x = 0;  // The first pixel spans 0 to 1.
  float y = 0;
};

struct Rectangle {
  float left = 0;
  float top = 0;
  float right = 0;
  float bottom = 0;

  float width() const { return right - left; }
  float height() const { return bottom - top; }
  Point middle() const { return {(left + right) / 2, (top + bottom) / 2}; }
};

// Draws into pixels that it shares with the caller. Whatever lies outside them is clipped.
class Canvas {
 public:
  explicit Canvas(Tensor rgb);  // UINT8 [height, width, 3]

  int height() const { return height_; }
  int width() const { return width_; }
  Rectangle whole() const {
    return {0, 0, static_cast<float>(width_), static_cast<float>(height_)};
  }
  Rectangle Clipped(const Rectangle& area) const;  // It is finite then.

  // For marking `subject`, in pixels. They follow the picture's size, so that marks are legible at
  // any resolution, but a small subject gets smaller ones.
  int LetterSize(const Rectangle& subject) const;
  float LineWidth(const Rectangle& subject) const { return LetterSize(subject) / 6.0F; }

  void Blend(int x, int y, Colour colour, float opacity) {
    const auto weight = static_cast<int>(256 * opacity);
    uint8_t* pixel = pixels_ + (int64_t{y} * width_ + x) * 3;
    const auto mixed = [&](int i) {
      return (pixel[i] * (256 - weight) + colour[i] * weight + 128) >> 8;
    };
    const std::array blended = {mixed(0), mixed(1), mixed(2)};
    std::ranges::copy(blended, pixel);
  }
  void Line(Point from, Point to, float thickness, Colour colour);  // With round ends.
  void Box(const Rectangle& box, Colour colour);                    // Kept inside the picture.

 private:
  Tensor rgb_;
  uint8_t* pixels_;
  int height_;
  int width_;
};

}  // namespace convlane
