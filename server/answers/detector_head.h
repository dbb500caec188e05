// Works out how to read a detector's outputs, and refuses a reading that they contradict.
#pragma once

#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/ops/vision/detect.h"
#include "kernels/ops/vision/prepare_frame.h"
#include "server/answers/answerer.h"
#include "server/graph/graph.h"

namespace convlane::models {

struct DetectorHead {
  Detect op;
  // The outputs, by index, that make up [N, anchors, channels]: the inner lists are joined along
  // the channels, and then to one another along the anchors.
  std::vector<std::vector<int>> parts;
  bool channels_first = false;  // The outputs are [N, channels, anchors].

  Detect OpFor(const PrepareFrame& input) const;  // With the grids of an input of that size.
  absl::StatusOr<graph::Value> Assemble(graph::Graph& graph,
                                        std::span<const graph::Value> outputs) const;
};

absl::StatusOr<DetectorHead> ReadDetectorHead(const Settings& settings, const Trial& trial);

}  // namespace convlane::models
