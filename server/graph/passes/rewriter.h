// Builds a new graph from an old one, node by node, letting a rule replace each.
//
// A rule looks back at what has been built and adds nodes; it never changes one. So a value's other
// readers are always safe, and what a rule made needless is dropped by the next pass as dead code.
#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "server/graph/graph.h"

namespace convlane::graph {

// A value, or nothing where a rule does not apply or its result would be past a limit.
using Maybe = std::optional<Value>;

// A node that is about to be added to the new graph.
struct Draft {
  const Node& source;         // In the old graph.
  std::vector<Value> inputs;  // In the new one.
  TensorType type;            // Of the first output.

  template <class T>
  const T* as() const {
    return As<T>(source.action);
  }
};

class Rewriter {
 public:
  // Gives the value that stands for the draft's. If it gives nothing, the draft is added as the
  // rule left it.
  using Rule = absl::FunctionRef<Maybe(Rewriter&, Draft&)>;

  // With `simplifies`, equal nodes are added once and chains of views are shortened.
  static absl::StatusOr<Graph> Run(const Graph& source, Rule rule, bool simplifies = true);

  const TensorType& type(Value value) const { return graph_.type(value); }
  const Dims& shape(Value value) const { return graph_.type(value).shape(); }
  const Tensor* constant(Value value) const { return graph_.constant(value); }
  const Node* producer(Value value) const { return graph_.producer(value); }
  std::optional<float> Scalar(Value value) const;  // A constant of one float.

  struct Contents {
    bool finite = false;
    std::optional<float> fill;  // The value of every element.
  };
  // Neither, unless the value is a constant. Each is read once, however many nodes share it.
  Contents ContentsOf(Value value);

  // The node that makes a value, if its action is a T.
  template <class T>
  struct Made {
    const Node* node = nullptr;
    const T* action = nullptr;

    explicit operator bool() const { return action != nullptr; }
    const T* operator->() const { return action; }
    Value input(int index = 0) const { return node->inputs[index]; }
  };
  template <class T>
  Made<T> MadeBy(Value value) const {
    const Node* node = graph_.producer(value);
    return {node, node ? As<T>(node->action) : nullptr};
  }
  // The same, if the value has only one reader: replacing that reader leaves the node dead.
  template <class T>
  Made<T> MadeOnlyFor(Value value) const {
    return HasOneUse(value) ? MadeBy<T>(value) : Made<T>();
  }
  bool HasOneUse(Value value) const { return UseCount(value) <= 1; }
  int UseCount(Value value) const;  // In the old graph, so 0 for what a rule has just added.
  int depth(Value value) const;     // The longest chain of operations that leads to it.

  // The node that makes a value, if it applies `function` and no activation.
  Made<Elementwise> Call(Value value, Function function) const;

  Value Constant(Tensor tensor) { return graph_.AddDerived(std::move(tensor)); }
  Value Number(float number) { return Constant(Tensor::Floats({}, {&number, 1})); }
  // These give nothing if they are given nothing.
  Maybe Apply(const Op& op, const std::vector<Maybe>& inputs, std::optional<DType> result = {});
  Maybe Reshaped(Maybe x, const Dims& shape);
  Maybe BroadcastTo(Maybe x, const Dims& shape);
  Maybe Transposed(Maybe x, const Dims& order);
  Maybe Sliced(Maybe x, int axis, int64_t start, int64_t count, int64_t step = 1);
  Maybe Concatenated(const std::vector<Maybe>& parts, int axis);
  Maybe Converted(Maybe x, DType dtype);
  // Any of those. `shape` is the result's, for a rearrangement.
  Maybe TryAdd(const Action& action, const std::vector<Maybe>& inputs, const Dims& shape = {},
               std::optional<DType> dtype = {});

  // Names the nodes added from now on, which otherwise take the draft's name.
  void NameAfter(const Node& node) { graph_.SetNodeName(node.name); }

 private:
  struct Facts {
    int uses = 0;
    int depth = 0;
  };

  Rewriter(const Graph& source, bool simplifies)
      : simplifies_(simplifies), graph_(source.Successor()) {}

  absl::StatusOr<Value> Add(const Action& action, std::vector<Value> inputs, const Dims& shape,
                            std::optional<DType> dtype);
  absl::StatusOr<Value> AddAsIs(const Action& action, std::vector<Value> inputs, const Dims& shape,
                                std::optional<DType> dtype);
  Maybe Shortened(const Action& action, const std::vector<Value>& inputs, const Dims& shape);
  Maybe JoinedSlices(const std::vector<Value>& parts, int axis);
  std::string KeyOf(const Action& action, const std::vector<Value>& inputs, const Dims& shape,
                    std::optional<DType> dtype) const;
  Facts& facts(Value value);

  const bool simplifies_;
  Graph graph_;
  std::vector<Facts> facts_;  // By value; may be shorter than the graph.
  absl::flat_hash_map<std::string, Value> by_key_;
  absl::flat_hash_map<const std::byte*, Contents> contents_;
};

}  // namespace convlane::graph
