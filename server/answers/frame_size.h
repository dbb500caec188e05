// Brings a map from the network's resolution to the frame's, for the parameter `frame_size`.
//
// Each result has one element for each of the frame's pixels that the map covers, which is all of
// them unless the frame was cropped. Samples lie as in PyTorch's `interpolate`.
// A result of over 256 MiB is refused.
#pragma once

#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"
#include "server/answers/pixel_answerer.h"

namespace convlane::models {

inline constexpr std::string_view kFrameSize = "frame_size";
ParameterUse FrameSizeUse();

enum class MapFilter : uint8_t { kBilinear, kBicubic };
// What the map and the frame have in common.
enum class Sampling : uint8_t {
  kEdges,
  kCorners,  // The centres of their corner pixels: `align_corners`.
  kStarts,   // A pixel takes the cell in which it starts: the mode "nearest".
};

// For FP32 values.
absl::StatusOr<Shown> ValuesAtFrameSize(const Shown& values, const FrameFormat& frame,
                                        MapFilter filter, Sampling sampling);
// The best class by the bilinear FP32 `scores` or, with one channel, 1 where that is above
// `threshold`. `dtype` is UINT8 or INT32.
absl::StatusOr<Shown> ClassesAtFrameSize(const Shown& scores, const FrameFormat& frame,
                                         float threshold, DType dtype);
// For one channel of any type.
absl::StatusOr<Shown> NearestAtFrameSize(const Shown& map, const FrameFormat& frame,
                                         Sampling sampling);

}  // namespace convlane::models
