// Several frames through one graph.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "server/graph/graph.h"

namespace convlane::onnx {

// Adds to `graph` what `single` computes, for each of `frames` frames along axis 0 of `inputs`.
// Every port of `single` has size 1 on that axis.
//
// Each node is replaced by one that does the same to every frame apart, so the result is that of
// separate runs whatever `single` does with its axis 0, and whatever its shapes were worked out
// from.
absl::StatusOr<std::vector<graph::Value>> AddBatched(const graph::Graph& single, int64_t frames,
                                                     graph::Graph& graph,
                                                     std::span<const graph::Value> inputs);

// For a model with an open batch axis, lowered for two frames and for three. Follows that axis from
// the inputs: OK if no node combines or reorders frames, they end on axis 0 of each output, and no
// constant depends on their number or on a frame's place.
absl::Status CheckFramesApart(const graph::Graph& two, const graph::Graph& three);

}  // namespace convlane::onnx
