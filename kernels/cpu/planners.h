// How each primitive that has more than a host loop becomes a task.
#pragma once

#include <optional>

#include "absl/status/statusor.h"
#include "kernels/backend/task.h"
#include "kernels/host/array.h"

namespace convlane::cpu {

// Each Restage function is a family's part of staging.h's, and its Plan function takes the steps
// that result. Planning may add buffers to the program.

std::optional<View> RestageConv(const View& view);
absl::StatusOr<Task> PlanConv(Program& program, const Step& step);
absl::StatusOr<Task> PlanIntegerConv(Program& program, const Step& step);

// Whether the step is an Elementwise that ends in a function for which host loops have no vectors.
bool IsTranscendental(const Step& step);
std::optional<View> RestageTranscendental(const View& result);
absl::StatusOr<Task> PlanTranscendental(Program& program, const Step& step);

std::optional<View> RestageMatMul(const Step& step, const View& view);
absl::StatusOr<Task> PlanMatMul(Program& program, const Step& step);

// Not for the biases, which may lie in any way.
std::optional<View> RestageAttention(const View& view);
Task PlanAttention(const Step& step);

std::optional<View> RestagePool(const View& view);
Task PlanPool(const Step& step);

Task PlanFilter(const Step& step);

// A task with one kernel, which reads the step's inputs and writes its outputs.
Task TaskFor(const Step& step, Kernel kernel);

inline host::Array Bind(const Operand& operand, const Bindings& bindings) {
  return {bindings.buffers[operand.buffer], operand.view};
}

}  // namespace convlane::cpu
