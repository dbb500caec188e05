// Results, drawn on the frame that they came from.
#pragma once

#include <span>

#include "absl/status/statusor.h"
#include "client/library/class_map.h"
#include "client/library/inference.h"

namespace convlane::command {

// A copy of the request's one frame, as UINT8 [height, width, 3].
absl::StatusOr<Tensor> FrameAsRgb(const client::InferRequest& request);

// Boxes with their labels and keypoints; a classifier's labels go in the corner.
void DrawFindings(std::span<const client::Finding> findings, const Tensor& rgb);

// Tints all but class 0, in the region that the map covers.
void DrawClassMap(const client::ClassMap& map, const Tensor& rgb);

}  // namespace convlane::command
