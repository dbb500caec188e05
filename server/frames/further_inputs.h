// The inputs that some networks take after the picture. They describe the network's own input and
// not the frame, so they are constants of a plan, and the answer is mapped to the frame as any is.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "kernels/ops/tensor.h"
#include "kernels/ops/vision/prepare_frame.h"
#include "server/graph/graph.h"
#include "server/onnx/model.h"

namespace convlane::models {

// Refuses a network with an input that a frame cannot fill.
absl::Status CheckFurtherInputs(const onnx::Model& model);

// All of the network's inputs, of which `picture` is the first and has the size of `op`.
absl::StatusOr<std::vector<graph::Value>> WithFurtherInputs(const onnx::Model& model,
                                                            const PrepareFrame& op,
                                                            graph::Graph& graph,
                                                            graph::Value picture);
absl::StatusOr<std::vector<Tensor>> WithFurtherInputs(const onnx::Model& model,
                                                      const PrepareFrame& op,
                                                      const Tensor& picture);

}  // namespace convlane::models
