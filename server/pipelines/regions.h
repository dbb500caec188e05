// The parameter `regions`: the rectangles of a frame that a request asks about.
#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/ops/vision/frame_cut.h"
#include "server/request/parameters.h"

namespace convlane::pipelines {

using Rectangle = std::array<float, 4>;  // x1, y1, x2, y2.

inline Rectangle Around(const Rectangle& a, const Rectangle& b) {
  return {std::min(a[0], b[0]), std::min(a[1], b[1]), std::max(a[2], b[2]), std::max(a[3], b[3])};
}

// None if the request names none.
absl::StatusOr<std::vector<Rectangle>> ReadRegions(models::ParameterReader& parameters);

// Rounded to whole pixels and clipped to the frame, but never to less than one pixel.
Cut CropOf(const Rectangle& rectangle, const FrameFormat& frame);
// The same, but refuses one that misses the frame.
absl::StatusOr<Cut> CropOfRegion(const Rectangle& region, const FrameFormat& frame);

}  // namespace convlane::pipelines
