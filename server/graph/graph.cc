#include "server/graph/graph.h"

#include <algorithm>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "kernels/host/run.h"
#include "kernels/ops/checks.h"
#include "kernels/ops/errors.h"
#include "server/graph/operands.h"

namespace convlane::graph {
namespace {

// A few bytes of a model must not ask for gigabytes at load. Past these limits a node is left for
// run time, where its buffer is counted like any other.
constexpr int64_t kFoldBytes = int64_t{16} << 20;        // Any result may be this large,
constexpr int64_t kTotalFoldBytes = int64_t{128} << 20;  // and all results together this,
constexpr int64_t kFoldGrowth = 8;  // or this many times the constants that they come from.
// Work is the bytes read and written, with a multiply-add as half a byte.
constexpr int64_t kOperationsPerByte = 4;
constexpr int64_t kWorkPerByte = 4;  // Of the limit on all results.
// Arithmetic on shapes must be folded, whatever came before it.
constexpr int64_t kFreeWork = 512;

int64_t BytesOf(std::span<const TensorType> types) {
  int64_t bytes = 0;
  for (const TensorType& type : types) bytes += type.bytes();
  return bytes;
}

}  // namespace

Graph Graph::Successor() const {
  Graph graph;
  graph.given_bytes_ = given_bytes_;
  return graph;
}

Value Graph::AddValue(ValueInfo value) {
  values_.push_back(std::move(value));
  return static_cast<Value>(value_count() - 1);
}

Value Graph::AddInput(std::string name, TensorType type, Dims strides) {
  const Value value = AddValue({.type = std::move(type)});
  inputs_.push_back({.name = std::move(name), .value = value, .strides = std::move(strides)});
  return value;
}

Value Graph::AddConstant(Tensor tensor) {
  given_bytes_ += tensor.type().bytes();
  return AddDerived(std::move(tensor));
}

Value Graph::AddDerived(Tensor tensor) {
  TensorType type = tensor.type();
  return AddValue({.type = std::move(type), .constant = std::move(tensor)});
}

void Graph::AddOutput(std::string name, Value value) {
  outputs_.push_back({.name = std::move(name), .value = value});
}

void Graph::SetNodeName(std::string name) { node_name_ = std::move(name); }

const Tensor* Graph::constant(Value value) const {
  const std::optional<Tensor>& tensor = info(value).constant;
  return tensor ? &*tensor : nullptr;
}

const Node* Graph::producer(Value value) const {
  const int index = info(value).producer;
  return index < 0 ? nullptr : &nodes_[index];
}

bool Graph::ReserveFolding(const Action& action, std::span<const Value> inputs,
                           std::span<const TensorType> results) {
  const Op* op = As<Op>(action);
  if (!std::ranges::all_of(inputs, [&](Value input) { return constant(input); }) ||
      (op && !host::CanRun(*op))) {
    return false;
  }
  std::vector<TensorType> types;
  for (const Value input : inputs) types.push_back(type(input));
  const int64_t bytes = BytesOf(results);
  if (bytes > std::max(kFoldBytes, kFoldGrowth * BytesOf(types))) return false;

  int64_t work = 2 * bytes;  // A rearrangement or a Gather reads only what it writes.
  if (op && !As<Gather>(action)) {
    types = BroadcastTypes(*op, std::move(types)).value();
    work = BytesOf(types) + bytes + OperationCount(*op, types) / kOperationsPerByte;
  }
  if (work <= kFreeWork) return true;
  const int64_t limit = kTotalFoldBytes + kFoldGrowth * given_bytes_;
  if (folded_bytes_ + bytes > limit || folding_work_ + work > kWorkPerByte * limit) return false;
  folded_bytes_ += bytes;
  folding_work_ += work;
  return true;
}

std::vector<Value> Graph::AddNode(Action action, std::vector<Value> inputs,
                                  std::vector<TensorType> results) {
  std::vector<Value> outputs;
  if (results[0].elements() == 0) return {AddConstant(Tensor(results[0]))};
  if (ReserveFolding(action, inputs, results)) {
    std::vector<Tensor> tensors;
    for (const Value input : inputs) tensors.push_back(*constant(input));
    // The caller has checked all that a step checks.
    tensors = Fold(action, tensors, results).value();
    for (const Tensor& tensor : tensors) outputs.push_back(AddDerived(tensor));
    return outputs;
  }
  for (TensorType& result : results) {
    outputs.push_back(
        AddValue({.type = std::move(result), .producer = static_cast<int>(nodes_.size())}));
  }
  nodes_.push_back({std::move(action), std::move(inputs), outputs, node_name_});
  return outputs;
}

absl::StatusOr<Value> Graph::Apply(Op op, std::vector<Value> inputs, std::optional<DType> result) {
  ASSIGN_OR_RETURN(const std::vector<Value> outputs,
                   ApplyAll(std::move(op), std::move(inputs), result));
  return outputs[0];
}

absl::StatusOr<std::vector<Value>> Graph::ApplyAll(Op op, std::vector<Value> inputs,
                                                   std::optional<DType> result) {
  std::vector<TensorType> types;
  types.reserve(inputs.size());
  for (int i = 0; i < std::ssize(inputs); ++i) {
    if (IsWeights(op, i)) {
      ASSIGN_OR_RETURN(inputs[i], Converted(inputs[i], DType::kFloat32));
      if (!constant(inputs[i])) {
        return absl::UnimplementedError("weights computed at run time are not supported");
      }
    }
    types.push_back(type(inputs[i]));
  }
  ASSIGN_OR_RETURN(types, BroadcastTypes(op, std::move(types)));
  ASSIGN_OR_RETURN(std::vector<TensorType> results, ResultTypes(op, types, result));
  return AddNode(std::move(op), std::move(inputs), std::move(results));
}

absl::StatusOr<Value> Graph::Reshaped(Value x, Dims shape) {
  const TensorType& from = type(x);
  ASSIGN_OR_RETURN(const TensorType to, TensorType::Make(from.dtype(), std::move(shape)));
  if (to.elements() != from.elements()) {
    return Invalid("the new shape ", ToString(to.shape()), " has ", to.elements(),
                   " elements; the input ", ToString(from.shape()), " has ", from.elements());
  }
  if (to == from) return x;
  if (constant(x)) return AddValue({.type = to, .constant = constant(x)->Reshaped(to.shape())});
  return AddNode(Reshape{}, {x}, {to})[0];
}

absl::StatusOr<Value> Graph::BroadcastTo(Value x, Dims shape) {
  const TensorType& from = type(x);
  ASSIGN_OR_RETURN(const TensorType to, TensorType::Make(from.dtype(), std::move(shape)));
  const int added = to.rank() - from.rank();
  bool fits = added >= 0;
  for (int axis = 0; fits && axis < from.rank(); ++axis) {
    fits = from.dim(axis) == 1 || from.dim(axis) == to.dim(added + axis);
  }
  if (!fits) {
    return Invalid("the shape ", ToString(from.shape()), " does not broadcast to ",
                   ToString(to.shape()));
  }
  if (to.elements() == from.elements()) return Reshaped(x, to.shape());
  return AddNode(Broadcast{}, {x}, {to})[0];
}

absl::StatusOr<Value> Graph::Transposed(Value x, Dims order) {
  const TensorType& from = type(x);
  bool valid = std::ssize(order) == from.rank();
  for (int axis = 0; valid && axis < from.rank(); ++axis) {
    valid = std::ranges::count(order, axis) == 1;
  }
  if (!valid) {
    return Invalid("the order is ", ToString(order), "; it must name each axis of ",
                   ToString(from.shape()), " once");
  }
  if (std::ranges::is_sorted(order)) return x;
  const TensorType to = View::Dense(from).Transposed(order).type();
  return AddNode(Transpose{std::move(order)}, {x}, {to})[0];
}

absl::StatusOr<Value> Graph::Sliced(Value x, int axis, int64_t start, int64_t count, int64_t step) {
  const TensorType& from = type(x);
  RETURN_IF_ERROR(CheckAxis(axis, from));
  const int64_t size = from.dim(axis);
  const auto within = [&](__int128 index) { return index >= 0 && index < size; };
  if (count < 0 || (count > 1 && step == 0) ||
      (count > 0 && !(within(start) && within(start + __int128{count - 1} * step)))) {
    return Invalid("a slice of ", count, " elements from ", start, " in steps of ", step,
                   " does not fit axis ", axis, " of ", ToString(from.shape()));
  }
  if (count <= 1) step = 1;
  if (count == size && step == 1) return x;
  Dims shape = from.shape();
  shape[axis] = count;
  ASSIGN_OR_RETURN(const TensorType to, TensorType::Make(from.dtype(), std::move(shape)));
  return AddNode(Slice{.axis = axis, .start = start, .step = step}, {x}, {to})[0];
}

absl::StatusOr<Value> Graph::Concatenated(std::vector<Value> parts, int axis) {
  if (parts.empty()) return Invalid("there is nothing to concatenate");
  const TensorType& first = type(parts[0]);
  RETURN_IF_ERROR(CheckAxis(axis, first));
  Dims shape = first.shape();
  int64_t total = 0;
  for (const Value part : parts) {
    const TensorType& each = type(part);
    if (each.rank() == first.rank()) shape[axis] = each.dim(axis);
    if (each.dtype() != first.dtype() || each.shape() != shape) {
      return Invalid("the parts are ", ToString(first), " and ", ToString(each),
                     "; they may differ only in axis ", axis);
    }
    total += shape[axis];
  }
  shape[axis] = total;
  ASSIGN_OR_RETURN(const TensorType to, TensorType::Make(first.dtype(), std::move(shape)));
  std::erase_if(parts, [&](Value part) { return type(part).elements() == 0; });
  if (parts.size() == 1) return parts[0];
  return AddNode(Concat{axis}, std::move(parts), {to})[0];
}

absl::StatusOr<Value> Graph::Converted(Value x, DType dtype) {
  if (type(x).dtype() == dtype) return x;
  return AddNode(Op(Copy{}), {x}, {type(x).WithDType(dtype)})[0];
}

}  // namespace convlane::graph
