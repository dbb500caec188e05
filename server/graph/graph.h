// A network, or a request's list of operations, as values and the nodes that make them. Values
// have shapes but no layout: the compiler gives them buffers and strides.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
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

struct Node {
  std::variant<Op, Reshape, Broadcast, Transpose, Slice, Concat> action;
  std::vector<Value> inputs;
  std::vector<Value> outputs;
  std::string name;
};

// Every method checks its arguments, and computes the result at once where all inputs are
// constants. Axes are not negative. Nodes stand in an order that is right to run.
class Graph {
 public:
  struct Port {
    std::string name;
    Value value{};
    Dims strides;  // In elements; empty for dense.
  };

  Value AddInput(std::string name, TensorType type, Dims strides = {});
  Value AddConstant(Tensor tensor);
  void AddOutput(std::string name, Value value);  // Dense.
  // Names the nodes added from now on.
  void SetNodeName(std::string name);

  // `result` is as in ResultTypes. An Elementwise's inputs are broadcast by NumPy's rule, as are a
  // MatMul's batch axes and a Normalize's scale and bias.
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

  // These references last until the graph next changes.
  const TensorType& type(Value value) const;
  const Tensor* constant(Value value) const;  // Null unless known.

  const std::vector<Node>& nodes() const { return nodes_; }
  const std::vector<Port>& inputs() const { return inputs_; }
  const std::vector<Port>& outputs() const { return outputs_; }

 private:
  std::vector<Node> nodes_;
  std::vector<Port> inputs_;
  std::vector<Port> outputs_;
};

}  // namespace convlane::graph
