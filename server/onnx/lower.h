// Takes a file's nodes through the table of operators.
#pragma once

#include <set>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "server/graph/graph.h"
#include "server/onnx/source.h"

namespace convlane::onnx {

// Finds all that is unsupported whatever the shapes. The functions below need this to have passed.
absl::Status CheckSupport(const Source& source);

// The values that must be known when planning.
std::set<std::string> NeededConstants(const Source& source);

// Adds the nodes to `graph`, for one value for each of source.inputs, and returns the outputs.
// Without `checks`, it adds none. Without `sizes`, it refuses outputs that have any.
absl::StatusOr<std::vector<graph::Value>> Lower(const Source& source, graph::Graph& graph,
                                                std::span<const graph::Value> inputs,
                                                std::vector<Check>* checks,
                                                std::vector<OutputSize>* sizes);

}  // namespace convlane::onnx
