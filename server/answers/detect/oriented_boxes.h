// Boxes that are turned by an angle. The device finds the candidates, and the host suppresses them
// as Ultralytics does: by the overlap of the Gaussians that have their spreads ("ProbIoU").
#pragma once

#include <cstdint>
#include <span>

#include "absl/status/statusor.h"
#include "kernels/ops/vision/detect.h"
#include "server/answers/answerer.h"
#include "server/answers/detect/objects.h"
#include "server/graph/graph.h"

namespace convlane::models {

// The head's last channel is the angle, in radians from the x axis towards the y axis.
absl::Status AddOrientedOutputs(graph::Graph& graph, const Detect& op, graph::Value table,
                                graph::Value head);

// From the results of AddOrientedOutputs. An object's corners go clockwise from its own top left.
absl::StatusOr<DetectedObjects> SelectOriented(const Detect& op, float iou_threshold,
                                               const Seen& seen, int64_t frame,
                                               std::span<const Tensor> results);

}  // namespace convlane::models
