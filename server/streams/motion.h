// Where a box is going.
#pragma once

#include <array>

namespace convlane::streams {

struct Box {
  float x1 = 0;
  float y1 = 0;
  float x2 = 0;
  float y2 = 0;

  float area() const { return (x2 - x1) * (y2 - y1); }
};

// A Kalman filter of constant velocity, over the centre, the width and the height, with BoT-SORT's
// noise. ByteTrack's own filters the aspect ratio, which follows a walker's width badly. The four
// are independent, so no matrix is needed.
class Motion {
 public:
  explicit Motion(const Box& first);

  Box box() const;
  void Predict();  // One frame on.
  void Correct(const Box& seen);

 private:
  struct Axis {
    float value = 0;
    float speed = 0;
    float value_variance = 0;
    float covariance = 0;
    float speed_variance = 0;
  };

  std::array<float, 4> SquaredSizes() const;  // The noise of each axis is in proportion.

  std::array<Axis, 4> axes_;
};

}  // namespace convlane::streams
