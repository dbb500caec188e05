// What a detector found in a frame.
#pragma once

#include <array>
#include <span>
#include <string>
#include <vector>

namespace convlane::models {

using Edges = std::array<float, 4>;  // x1, y1, x2, y2.

struct InstanceMask {
  std::string counts;         // See media/mask/run_length.h.
  std::array<int, 2> size{};  // Height and width.
  Edges region{};
};

// In the frame's pixels. The last three are filled in only where the model has them.
struct DetectedObject {
  Edges box{};
  float score = 0;
  int class_index = 0;
  std::span<const float> keypoints;
  std::array<float, 8> corners{};
  InstanceMask mask;
};

struct DetectedObjects {
  std::vector<DetectedObject> list;  // The best first.
  bool truncated = false;
};

}  // namespace convlane::models
