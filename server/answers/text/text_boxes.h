// Finds the lines of text in a probability map, as PaddleOCR's Differentiable Binarization does.
#pragma once

#include <array>
#include <span>
#include <vector>

namespace convlane::models {

struct MapPoint {
  double x = 0;
  double y = 0;

  auto operator<=>(const MapPoint&) const = default;
};

struct TextMap {
  std::span<const float> values;
  int width = 0;
  int height = 0;
};

struct TextBoxRule {
  float pixel_threshold = 0;
  float score_threshold = 0;
  float unclip_ratio = 0;
  int max_boxes = 0;
};

struct TextBox {
  std::array<MapPoint, 4> corners;  // Clockwise, from any. They may lie outside the map.
  float score = 0;
};

struct TextBoxes {
  std::vector<TextBox> boxes;
  bool truncated = false;  // The lowest on the map are left out.
};

TextBoxes FindTextBoxes(const TextMap& map, const TextBoxRule& rule);

}  // namespace convlane::models
