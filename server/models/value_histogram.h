// The values that a layer's input takes, and the 8-bit grid that suits them.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "server/graph/quantization.h"

namespace convlane::models {

// A value's bin is the upper half of its bits, so no range has to be known beforehand.
class ValueHistogram {
 public:
  void Add(std::span<const float> values);

  // The grid with the least squared error, which may clip rare large values. Nothing if a value
  // was not finite, or all were 0.
  std::optional<graph::Grid> BestGrid() const;

 private:
  std::vector<int64_t> counts_ = std::vector<int64_t>(1 << 16);
  float least_ = 0;
  float most_ = 0;
};

}  // namespace convlane::models
