// Several frames through one graph.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "server/graph/graph.h"

namespace convlane::graph {

// Adds to `graph` what `single` computes, for each of `frames` frames along axis 0 of `inputs`.
// Every port of `single` has size 1 on that axis.
//
// Each node is replaced by one that does the same to every frame apart, so the result is that of
// separate runs whatever `single` does with its axis 0, and whatever its shapes were worked out
// from.
absl::StatusOr<std::vector<Value>> AddBatched(const Graph& single, int64_t frames, Graph& graph,
                                              std::span<const Value> inputs);

// Whether a node combines, picks or moves the elements along `axis` of its input number `input`.
// Axes are counted as those of its output, which has `rank`.
bool WorksAlong(const Action& action, size_t input, int axis, int rank);

}  // namespace convlane::graph
