#include "server/graph/operands.h"

#include <algorithm>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "kernels/host/run.h"

namespace convlane::graph {
namespace {

// One index may pick a whole row. A Broadcast of constant indices would be stored in full.
absl::StatusOr<TensorType> BroadcastIndices(const Gather& gather, const TensorType& x,
                                            const TensorType& indices) {
  Dims shape = indices.shape();
  for (int axis = 0; axis < std::min(indices.rank(), x.rank()); ++axis) {
    if (axis != gather.axis && shape[axis] == 1) shape[axis] = x.dim(axis);
  }
  return TensorType::Make(indices.dtype(), std::move(shape));
}

}  // namespace

absl::StatusOr<std::vector<TensorType>> BroadcastTypes(const Op& op,
                                                       std::vector<TensorType> types) {
  if (const auto* gather = std::get_if<Gather>(&op); gather && types.size() == 2) {
    ASSIGN_OR_RETURN(types[1], BroadcastIndices(*gather, types[0], types[1]));
  }
  const Batching batching = TraitsOf(op).batching;
  if (batching == Batching::kImages || batching == Batching::kEqualShapes) return types;
  const int own_axes = batching == Batching::kBroadcastMatrices ? 2 : 0;
  if (std::ranges::any_of(types, [&](const TensorType& type) { return type.rank() < own_axes; })) {
    return types;  // For ResultTypes to refuse.
  }

  Dims common;
  for (const TensorType& type : types) {
    const int rank = type.rank() - own_axes;
    if (rank > std::ssize(common)) common.insert(common.begin(), rank - common.size(), 1);
    for (int axis = 0; axis < rank; ++axis) {
      int64_t& size = common[common.size() - rank + axis];
      if (size == 1) size = type.dim(axis);
      if (type.dim(axis) == 1 || type.dim(axis) == size) continue;
      return absl::InvalidArgumentError(absl::StrCat(
          "the shape ", ToString(type.shape()), " does not broadcast with ", ToString(common)));
    }
  }
  for (size_t i = batching == Batching::kBroadcastToFirst ? 1 : 0; i < types.size(); ++i) {
    Dims shape = common;
    shape.insert(shape.end(), types[i].shape().end() - own_axes, types[i].shape().end());
    ASSIGN_OR_RETURN(types[i], TensorType::Make(types[i].dtype(), std::move(shape)));
  }
  return types;
}

absl::StatusOr<Step> MakeStep(const Op& op, std::vector<Operand> inputs,
                              std::vector<Operand> outputs, const std::string& name) {
  std::vector<TensorType> types;
  types.reserve(inputs.size());
  for (const Operand& input : inputs) types.push_back(input.view.type());
  ASSIGN_OR_RETURN(types, BroadcastTypes(op, std::move(types)));
  for (size_t i = 0; i < inputs.size(); ++i) {
    inputs[i].view = inputs[i].view.BroadcastTo(types[i].shape());
  }
  return Step::Make(op, std::move(inputs), std::move(outputs), name);
}

std::optional<View> Rearranged(const View& input, const Action& action, const Dims& result_shape) {
  if (const auto* transpose = As<Transpose>(action)) return input.Transposed(transpose->order);
  if (const auto* slice = As<Slice>(action)) {
    return input.Sliced(slice->axis, slice->start, result_shape[slice->axis], slice->step);
  }
  if (As<Broadcast>(action)) return input.BroadcastTo(result_shape);
  return input.Reshaped(result_shape);
}

absl::StatusOr<std::vector<Tensor>> Fold(const Action& action, std::span<const Tensor> inputs,
                                         std::span<const TensorType> results) {
  std::vector<std::byte*> buffers;
  const auto operand_of = [&](const Tensor& tensor) {
    buffers.push_back(const_cast<std::byte*>(tensor.bytes().data()));
    return Operand{.buffer = static_cast<int>(buffers.size()) - 1,
                   .view = View::Dense(tensor.type())};
  };
  const auto run = [&](const Op& op, std::vector<Operand> from,
                       std::vector<Operand> to) -> absl::Status {
    ASSIGN_OR_RETURN(const Step step, MakeStep(op, std::move(from), std::move(to), ""));
    host::Run(step, buffers);
    return absl::OkStatus();
  };

  std::vector<Tensor> tensors(results.begin(), results.end());
  std::vector<Operand> from;
  std::vector<Operand> to;
  for (const Tensor& input : inputs) from.push_back(operand_of(input));
  for (const Tensor& result : tensors) to.push_back(operand_of(result));

  if (const Op* op = As<Op>(action)) {
    RETURN_IF_ERROR(run(*op, from, to));
  } else if (const auto* concat = As<Concat>(action)) {
    int64_t start = 0;
    for (const Operand& part : from) {
      const int64_t count = part.view.shape[concat->axis];
      RETURN_IF_ERROR(
          run(Copy{}, {part}, {{to[0].buffer, to[0].view.Sliced(concat->axis, start, count)}}));
      start += count;
    }
  } else {
    from[0].view = *Rearranged(from[0].view, action, results[0].shape());
    RETURN_IF_ERROR(run(Copy{}, from, to));
  }
  return tensors;
}

}  // namespace convlane::graph
