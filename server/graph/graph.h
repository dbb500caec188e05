// A network, or a request's list of operations, as values and the nodes that make them. Values
// have shapes but no layout: the compiler gives them buffers and strides.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <string>
#include <type_traits>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/ops/op.h"
#include "kernels/ops/tensor.h"

namespace convlane::graph {

enum class Value : int32_t {};

// Nodes that only rearrange elements, and usually cost nothing. Sizes are the result's.
struct Reshape {};
struct Broadcast {};
struct Transpose {
  Dims order;
};
struct Slice {
  int axis = 0;
  int64_t start = 0;
  int64_t step = 1;
};
struct Concat {
  int axis = 0;
};

using Action = std::variant<Op, Reshape, Broadcast, Transpose, Slice, Concat>;

// The operation or rearrangement of type T that `action` holds, or null.
template <class T>
const T* As(const Action& action) {
  if constexpr (std::is_constructible_v<Op, T> && !std::is_same_v<T, Op>) {
    return std::get_if<T>(std::get_if<Op>(&action));
  } else {
    return std::get_if<T>(&action);
  }
}

// Nothing for a rearrangement.
inline std::optional<Traits> TraitsOfAction(const Action& action) {
  const Op* op = As<Op>(action);
  return op ? std::optional(TraitsOf(*op)) : std::nullopt;
}

struct Node {
  Action action;
  std::vector<Value> inputs;
  std::vector<Value> outputs;
  std::string name;
};

// Every method checks its arguments, and computes the result at once where all inputs are
// constants, unless that would take too much memory or time. Axes are not negative. Nodes stand in
// an order that is right to run.
class Graph {
 public:
  struct Port {
    std::string name;
    Value value{};
    Dims strides;  // In elements; empty for dense.
  };

  // With nothing in it, and leave to fold as much as this graph has.
  Graph Successor() const;

  Value AddInput(std::string name, TensorType type, Dims strides = {});
  Value AddConstant(Tensor tensor);
  // A constant that was worked out, not given. Only those given raise the limits on folding.
  Value AddDerived(Tensor tensor);
  void AddOutput(std::string name, Value value);  // Dense.
  // Names the nodes added from now on.
  void SetNodeName(std::string name);

  // `result` is as in ResultTypes. Inputs are broadcast as the operation's Batching says. Weights
  // of any type become FP32.
  absl::StatusOr<Value> Apply(Op op, std::vector<Value> inputs,
                              std::optional<DType> result = std::nullopt);
  absl::StatusOr<std::vector<Value>> ApplyAll(Op op, std::vector<Value> inputs,
                                              std::optional<DType> result = std::nullopt);

  absl::StatusOr<Value> Reshaped(Value x, Dims shape);
  absl::StatusOr<Value> BroadcastTo(Value x, Dims shape);
  absl::StatusOr<Value> Transposed(Value x, Dims order);
  absl::StatusOr<Value> Sliced(Value x, int axis, int64_t start, int64_t count, int64_t step = 1);
  absl::StatusOr<Value> Concatenated(std::vector<Value> parts, int axis);
  absl::StatusOr<Value> Converted(Value x, DType dtype);  // x itself if it has that type.

  // These references last as long as the graph.
  const TensorType& type(Value value) const { return info(value).type; }
  const Tensor* constant(Value value) const;  // Null unless known.
  const Node* producer(Value value) const;    // Null for inputs and constants.

  int value_count() const { return static_cast<int>(values_.size()); }
  const std::deque<Node>& nodes() const { return nodes_; }
  const std::vector<Port>& inputs() const { return inputs_; }
  const std::vector<Port>& outputs() const { return outputs_; }

 private:
  struct ValueInfo {
    TensorType type;
    std::optional<Tensor> constant;
    int producer = -1;
  };

  const ValueInfo& info(Value value) const { return values_[static_cast<int>(value)]; }
  Value AddValue(ValueInfo value);
  std::vector<Value> AddNode(Action action, std::vector<Value> inputs,
                             std::vector<TensorType> results);
  bool ReserveFolding(const Action& action, std::span<const Value> inputs,
                      std::span<const TensorType> results);

  std::deque<ValueInfo> values_;
  std::deque<Node> nodes_;
  std::vector<Port> inputs_;
  std::vector<Port> outputs_;
  std::string node_name_;
  int64_t given_bytes_ = 0;
  int64_t folded_bytes_ = 0;
  int64_t folding_work_ = 0;
};

// A T for each value that a graph has now.
template <class T>
class ByValue {
 public:
  explicit ByValue(const Graph& graph) : items_(graph.value_count()) {}

  T& operator[](Value value) { return items_[static_cast<int>(value)]; }
  const T& operator[](Value value) const { return items_[static_cast<int>(value)]; }

 private:
  std::vector<T> items_;
};

}  // namespace convlane::graph
