// Exporters write an assignment to slices, y[:, 0::2] = x, as a ScatterND with a tuple of indices
// for every element. At 1080p those take 200 MB; this finds the slices again without making them.
#pragma once

#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "server/onnx/builder.h"

namespace convlane::onnx {

// A list of indices for each axis. It stands for all their combinations, in row-major order.
using IndexGrid = std::vector<Dims>;

// For `tuples` [any..., axes]. Nothing unless they are known when planning, and form a grid.
absl::StatusOr<std::optional<IndexGrid>> FindIndexGrid(Builder& builder, Value tuples);

}  // namespace convlane::onnx
