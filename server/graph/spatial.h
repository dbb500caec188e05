// Spatial operations that only move elements. Each compiles to a single Copy.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "server/graph/graph.h"

namespace convlane::graph {

// [N, C, H, W] -> [N, 4C, H/2, W/2]: each 2x2 block's top-left, bottom-left, top-right and
// bottom-right pixel, in that order. Refuses odd sizes.
absl::StatusOr<Value> Focus(Graph& graph, Value x);

// Repeats each element factors[axis] times along each axis. Nearest upsampling of [N, C, H, W] by
// two has the factors {1, 1, 2, 2}.
absl::StatusOr<Value> UpsampleNearest(Graph& graph, Value x, const Dims& factors);

}  // namespace convlane::graph
