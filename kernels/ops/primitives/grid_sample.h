#pragma once

#include <cstdint>

#include "kernels/ops/primitive.h"

namespace convlane {

// x [N, C, in...], grid FP32 [N, out..., axes] -> [N, C, out...], with 1 to 3 spatial axes.
// ONNX's GridSample: the grid holds positions from -1 to 1, for the innermost axis first. Floats.
// Device code includes this file.
struct GridSample {
  static constexpr int kMaxAxes = 3;
  enum class Mode : uint8_t { kNearest, kLinear, kCubic };
  enum class Padding : uint8_t { kZeros, kBorder, kReflection };

  Mode mode = Mode::kLinear;
  Padding padding = Padding::kZeros;
  bool align_corners = false;  // -1 and 1 are the outer pixels' centres, not their edges.

  constexpr int taps() const { return 1 << static_cast<int>(mode); }  // On each axis.
};

const Rules<GridSample>& RulesOf(const GridSample&);

}  // namespace convlane
