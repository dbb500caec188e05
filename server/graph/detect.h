// A detector's post-processing, as nodes.
#pragma once

#include "absl/status/statusor.h"
#include "server/graph/graph.h"

namespace convlane::graph {

// Decodes, selects and gathers the boxes of `head`, and returns GatherBoxes' result.
absl::StatusOr<Value> AddDetection(Graph& graph, const Detect& detect, Value table, Value head);

}  // namespace convlane::graph
