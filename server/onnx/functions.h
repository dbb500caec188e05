// Model-local functions.
#pragma once

#include "absl/status/status.h"
#include "onnx/onnx_pb.h"

namespace convlane::onnx {

// Replaces each call by the nodes of its function, within the limits on a model's size.
absl::Status InlineFunctions(::onnx::ModelProto& model);

}  // namespace convlane::onnx
