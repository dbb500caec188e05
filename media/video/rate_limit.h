// Chooses the pictures that max_fps lets through.
#pragma once

#include <cstdint>
#include <optional>
#include <utility>

namespace convlane::video {

class RateLimit {
 public:
  // Ask it about every picture, in display order.
  bool Admits(int64_t time_us, double max_fps) {
    const auto time = static_cast<double>(time_us);
    const double interval = 1e6 / max_fps;
    const std::optional<double> before = std::exchange(latest_us_, time);
    // The stream starts, its clock jumps, or it is slower than the limit.
    if (!before || time < turn_us_ - interval || time >= turn_us_ + 2 * interval) {
      turn_us_ = time;
      return true;
    }
    // The picture nearest to each turn takes it, so that jitter costs no pictures.
    if (time + (time - *before) / 2 < turn_us_ + interval) return false;
    turn_us_ += interval;
    return true;
  }

 private:
  std::optional<double> latest_us_;
  double turn_us_ = 0;  // The last that was taken.
};

}  // namespace convlane::video
