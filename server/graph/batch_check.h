// Whether a model's open first axis is a batch: one of frames that cannot affect one another.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "server/graph/graph.h"

namespace convlane::graph {

// For a model that was lowered for one frame and for `frames`. OK if no node combines or reorders
// the frames, they end on axis 0 of each output, and each meets the operations and the constants
// that it meets alone. This says nothing of any other number of frames.
absl::Status CheckFramesApart(const Graph& single, const Graph& batch, int64_t frames);

}  // namespace convlane::graph
