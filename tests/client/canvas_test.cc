#include "client/draw/canvas.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>

namespace convlane {
namespace {

constexpr Colour kRed = {255, 0, 0};

Tensor Black(int height, int width) {
  Tensor rgb(TensorType::Make(DType::kUint8, {height, width, 3}).value());
  std::ranges::fill(rgb.mutable_bytes(), std::byte{});
  return rgb;
}

int RedAt(const Tensor& rgb, int x, int y) {
  return rgb.values<uint8_t>()[(y * rgb.shape()[1] + x) * 3];
}

TEST(Canvas, ALineCoversWhatIsNearIt) {
  for (const Point to : {Point{35, 22}, Point{20.5F, 38}, Point{3, 20.5F}, Point{6, 2}}) {
    const Tensor rgb = Black(40, 40);
    const Point from = {20.5F, 20.5F};
    Canvas(rgb).Line(from, to, 5, {255, 255, 255});
    for (int pixel = 0; pixel < 40 * 40; ++pixel) {
      const auto [y, x] = std::div(pixel, 40);
      float distance = 99;
      for (int step = 0; step <= 200; ++step) {
        distance =
            std::min(distance, std::hypot(std::lerp(from.x, to.x, step / 200.0F) - x - 0.5F,
                                          std::lerp(from.y, to.y, step / 200.0F) - y - 0.5F));
      }
      ASSERT_NEAR(rgb.values<uint8_t>()[size_t{3} * pixel],
                  255 * std::clamp(3 - distance, 0.0F, 1.0F), 2)
          << x << ", " << y;
    }
  }
}

TEST(Canvas, ABoxIsAnOutlineThatStaysInThePicture) {
  const Tensor rgb = Black(40, 60);
  Canvas(rgb).Box({10.5, -1e30, 1e30, 30.5}, kRed);
  EXPECT_EQ(RedAt(rgb, 10, 20), 255);
  EXPECT_EQ(RedAt(rgb, 30, 30), 255);
  EXPECT_EQ(RedAt(rgb, 30, 0), 255);
  EXPECT_EQ(RedAt(rgb, 59, 20), 255);
  EXPECT_EQ(RedAt(rgb, 30, 20), 0);
  EXPECT_EQ(RedAt(rgb, 5, 20), 0);
}

TEST(Canvas, WhatIsNotFiniteDrawsNothing) {
  const Tensor rgb = Black(8, 8);
  Canvas(rgb).Line({NAN, 1}, {INFINITY, NAN}, 2, kRed);
  EXPECT_EQ(rgb.ToInts(), Black(8, 8).ToInts());
}

}  // namespace
}  // namespace convlane
