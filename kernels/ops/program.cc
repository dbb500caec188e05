#include "kernels/ops/program.h"

#include <algorithm>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "kernels/ops/key.h"

namespace convlane {
namespace {

absl::StatusOr<TensorType> CheckedType(const View& view) {
  if (view.strides.size() != view.shape.size()) {
    return absl::InvalidArgumentError(absl::StrCat("a view has the shape ", ToString(view.shape),
                                                   " but the strides ", ToString(view.strides)));
  }
  return TensorType::Make(view.dtype, view.shape);
}

absl::Status CheckOutput(const Operand& output, const TensorType& expected,
                         std::span<const Operand> others) {
  const View& view = output.view;
  ASSIGN_OR_RETURN(const TensorType type, CheckedType(view));
  if (type != expected) {
    return absl::InvalidArgumentError(
        absl::StrCat("the output is ", ToString(type), "; it must be ", ToString(expected)));
  }
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.shape[axis] == 1 || view.strides[axis] > 0) continue;
    return absl::InvalidArgumentError(absl::StrCat(
        "the output's strides are ", ToString(view.strides), "; they must be at least 1"));
  }
  if (std::ranges::any_of(others, [&](const Operand& each) { return MayOverlap(each, output); })) {
    return absl::InvalidArgumentError(
        absl::StrCat("the output overlaps another operand in buffer ", output.buffer));
  }
  return absl::OkStatus();
}

void AppendOperand(const Operand& operand, std::string& key) {
  const auto& [dtype, shape, strides, offset] = operand.view;
  AppendToKey(key, operand.buffer, dtype, shape, strides, offset);
}

}  // namespace

absl::StatusOr<Step> Step::Make(Op op, std::vector<Operand> inputs, std::vector<Operand> outputs,
                                std::string name) {
  std::vector<TensorType> types;
  for (int i = 0; i < std::ssize(inputs); ++i) {
    const View& view = inputs[i].view;
    ASSIGN_OR_RETURN(TensorType type, CheckedType(view));
    if (IsWeights(op, i) && type.elements() > 0 && (view.offset != 0 || !view.IsDense())) {
      return absl::InvalidArgumentError(
          absl::StrCat("input ", i, " of ", ToString(op), " must be a whole, dense buffer"));
    }
    types.push_back(std::move(type));
  }
  if (outputs.empty()) return absl::InvalidArgumentError("the step has no output");
  ASSIGN_OR_RETURN(const std::vector<TensorType> results,
                   ResultTypes(op, types, outputs[0].view.dtype));
  if (outputs.size() != results.size()) {
    return absl::InvalidArgumentError(absl::StrCat("the step has ", outputs.size(), " outputs; ",
                                                   ToString(op), " gives ", results.size()));
  }
  std::vector<Operand> others = inputs;
  for (size_t i = 0; i < outputs.size(); ++i) {
    RETURN_IF_ERROR(CheckOutput(outputs[i], results[i], others));
    others.push_back(outputs[i]);
  }
  return Step(std::move(op), std::move(inputs), std::move(outputs), std::move(name));
}

Operand Program::AddBuffer(Buffer::Role role, View view) {
  buffers.push_back({.role = role, .bytes = view.BytesNeeded()});
  return {.buffer = static_cast<int>(buffers.size()) - 1, .view = std::move(view)};
}

Operand Program::AddConstant(Tensor tensor) {
  View view = View::Dense(tensor.type());
  const int64_t bytes = tensor.type().bytes();
  buffers.push_back(
      {.role = Buffer::Role::kConstant, .bytes = bytes, .constant = std::move(tensor)});
  return {.buffer = static_cast<int>(buffers.size()) - 1, .view = std::move(view)};
}

std::string KeyOf(const Program& program) {
  std::string key;
  AppendToKey(key, program.buffers.size(), program.steps.size(), program.inputs.size(),
              program.outputs.size());
  for (const Buffer& buffer : program.buffers) AppendToKey(key, buffer.role, buffer.bytes);
  for (const Step& step : program.steps) {
    AppendKey(step.op(), key);
    for (const Operand& operand : step.inputs()) AppendOperand(operand, key);
    for (const Operand& operand : step.outputs()) AppendOperand(operand, key);
  }
  for (const Program::Port& port : program.inputs) AppendOperand(port.operand, key);
  for (const Program::Port& port : program.outputs) AppendOperand(port.operand, key);
  return key;
}

}  // namespace convlane
