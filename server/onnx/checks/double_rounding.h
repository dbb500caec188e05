// Where a DOUBLE is computed as FP32: follows the rounding, and fails a run in which it grows to
// more than that of any FP32 network.
#pragma once

#include <span>
#include <string_view>

#include "server/onnx/checks/guards.h"
#include "server/onnx/operand.h"

namespace convlane::onnx {

// For a node of `op`, with those of its inputs that are of Form::kRoundedDouble, and its result.
Rounding GuardRounding(std::string_view op, std::span<const Operand> inputs, Value result,
                       const graph::Graph& graph, Guards& guards);

}  // namespace convlane::onnx
