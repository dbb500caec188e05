// Turns a graph's nodes into a program's steps.
#pragma once

#include "absl/status/statusor.h"
#include "kernels/ops/program.h"
#include "server/graph/graph.h"

namespace convlane::graph {

// A step for each operation that the outputs need, and a Copy wherever a view will not do.
absl::StatusOr<Program> Lower(const Graph& graph, const LayoutRules& rules);

}  // namespace convlane::graph
