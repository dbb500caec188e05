#include "server/streams/motion.h"

#include <algorithm>

namespace convlane::streams {
namespace {

// Variances, for a box of size 1.
constexpr float kValueNoise = 1.0F / (20 * 20);
constexpr float kSpeedNoise = 1.0F / (160 * 160);

std::array<float, 4> ValuesOf(const Box& box) {
  return {(box.x1 + box.x2) / 2, (box.y1 + box.y2) / 2, box.x2 - box.x1, box.y2 - box.y1};
}

}  // namespace

Motion::Motion(const Box& first) {
  const std::array values = ValuesOf(first);
  for (size_t i = 0; i < axes_.size(); ++i) axes_[i].value = values[i];
  const std::array squares = SquaredSizes();
  for (size_t i = 0; i < axes_.size(); ++i) {
    axes_[i].value_variance = 4 * kValueNoise * squares[i];
    axes_[i].speed_variance = 100 * kSpeedNoise * squares[i];
  }
}

Box Motion::box() const {
  const auto& [x, y, width, height] = axes_;
  const float half_width = std::max(width.value, 0.0F) / 2;
  const float half_height = std::max(height.value, 0.0F) / 2;
  return {x.value - half_width, y.value - half_height, x.value + half_width, y.value + half_height};
}

void Motion::Predict() {
  const std::array squares = SquaredSizes();
  for (size_t i = 0; i < axes_.size(); ++i) {
    Axis& axis = axes_[i];
    axis.value += axis.speed;
    axis.value_variance += 2 * axis.covariance + axis.speed_variance + kValueNoise * squares[i];
    axis.covariance += axis.speed_variance;
    axis.speed_variance += kSpeedNoise * squares[i];
  }
}

void Motion::Correct(const Box& seen) {
  const std::array values = ValuesOf(seen);
  const std::array squares = SquaredSizes();
  for (size_t i = 0; i < axes_.size(); ++i) {
    Axis& axis = axes_[i];
    const float surprise = values[i] - axis.value;
    const float variance = axis.value_variance + kValueNoise * squares[i];
    const float value_gain = axis.value_variance / variance;
    const float speed_gain = axis.covariance / variance;
    axis.value += value_gain * surprise;
    axis.speed += speed_gain * surprise;
    axis.speed_variance -= speed_gain * axis.covariance;
    axis.covariance *= 1 - value_gain;
    axis.value_variance *= 1 - value_gain;
  }
}

std::array<float, 4> Motion::SquaredSizes() const {
  const float width = std::max(axes_[2].value, 1.0F);
  const float height = std::max(axes_[3].value, 1.0F);
  return {width * width, height * height, width * width, height * height};
}

}  // namespace convlane::streams
