// Checks a request's list of operations and turns it into a graph.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "kernels/ops/tensor.h"
#include "server/graph/graph.h"

namespace convlane::v1 {
class RunRequest;
}

namespace convlane::operations {

struct Translation {
  graph::Graph graph;  // One input and one output, with their elements in the wire's order.
  TensorType output;   // As the reply states it.
};

// `input_bytes` is the size of the input's data, which the request need not hold.
// `max_tensor_bytes` bounds each operation's result.
absl::StatusOr<Translation> Translate(const v1::RunRequest& request, int64_t input_bytes,
                                      int64_t max_tensor_bytes);

}  // namespace convlane::operations
