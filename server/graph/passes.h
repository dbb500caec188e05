// The passes of the compiler, in the order in which it runs them. Each keeps the graph's ports.
#pragma once

#include "absl/status/statusor.h"
#include "kernels/ops/program.h"
#include "server/graph/graph.h"

namespace convlane::graph {

// Stores floats as `dtype` around convolutions and matrix products, and as FP32 elsewhere.
absl::StatusOr<Graph> AssignPrecision(const Graph& graph, DType dtype);

}  // namespace convlane::graph
