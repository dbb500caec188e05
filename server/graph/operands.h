// What a node does to the views of its inputs. Folding and lowering both go by this.
#pragma once

#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/ops/program.h"
#include "server/graph/graph.h"

namespace convlane::graph {

// The types at which `op` reads its inputs, once they are broadcast. A Gather's indices are
// broadcast too, along its other axes.
absl::StatusOr<std::vector<TensorType>> BroadcastTypes(const Op& op, std::vector<TensorType> types);

// A step of `op` that broadcasts its inputs.
absl::StatusOr<Step> MakeStep(const Op& op, std::vector<Operand> inputs,
                              std::vector<Operand> outputs, const std::string& name);

// The result of a Reshape, Broadcast, Transpose or Slice, if strides can express it.
std::optional<View> Rearranged(const View& input, const Action& action, const Dims& result_shape);

// The result of a node whose inputs are all known.
absl::StatusOr<std::vector<Tensor>> Fold(const Action& action, std::span<const Tensor> inputs,
                                         std::span<const TensorType> results);

}  // namespace convlane::graph
