// An ONNX operator is a row of a table and a function that adds its primitives to a graph.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status_macros.h"
#include "server/onnx/builder.h"
#include "server/onnx/checks/guards.h"
#include "server/onnx/operand.h"
#include "server/onnx/source.h"

namespace convlane::onnx {

// One node while it is lowered. Its inputs and attributes are known to fit its operator's row.
class Call : public Builder {
 public:
  Call(graph::Graph& graph, TableBudget& tables, Guards& guards, const Node& node, int opset,
       std::vector<std::optional<Value>> inputs)
      : Builder(graph, &tables),
        guards_(guards),
        node_(node),
        opset_(opset),
        inputs_(std::move(inputs)) {}

  Guards& guards() { return guards_; }
  int opset() const { return opset_; }

  int input_count() const { return static_cast<int>(inputs_.size()); }
  bool has_input(int index) const { return index < input_count() && inputs_[index]; }
  Value input(int index = 0) const { return *inputs_[index]; }
  std::vector<Result> inputs() const;
  absl::Status CheckShape(int index, const Dims& wanted) const;  // If that input is given.
  // The values of a constant input; none if it is left out.
  Dims InputInts(int index) const;
  std::vector<float> InputFloats(int index) const;
  // What later opsets take as input `index`, and earlier ones as the attribute `name`.
  Dims InputOrInts(int index, std::string_view name) const;

  template <class T>
  const T* Find(std::string_view name) const {
    const auto found = node_.attributes.find(name);
    return found == node_.attributes.end() ? nullptr : std::get_if<T>(&found->second);
  }
  int64_t Int(std::string_view name, int64_t fallback = 0) const { return Get(name, fallback); }
  float Float(std::string_view name, float fallback) const { return Get(name, fallback); }
  std::string String(std::string_view name, const std::string& fallback = "") const {
    return Get(name, fallback);
  }
  Dims Ints(std::string_view name, const Dims& fallback = {}) const { return Get(name, fallback); }
  // The attribute "axis", as an axis of the first input.
  absl::StatusOr<int> Axis(int64_t fallback) const;

  // Output 0 of another operator, as the newest opset defines it. The inputs must fit its row.
  Result Nested(std::string_view op, const std::vector<Result>& inputs, Attributes attributes = {});
  const Attributes& attributes() const { return node_.attributes; }

  // A lowering function returns output 0, and sets the others that are wanted.
  int output_count() const { return static_cast<int>(node_.outputs.size()); }
  bool wants(int index) const { return index < output_count() && !node_.outputs[index].empty(); }
  void SetOutput(int index, const Result& value);
  const std::vector<Result>& outputs() const { return outputs_; }
  void SetCountedAxis(const CountedAxis& counted) { counted_ = counted; }  // Of output 0.
  const std::optional<CountedAxis>& counted_axis() const { return counted_; }

 private:
  template <class T>
  T Get(std::string_view name, const T& fallback) const {
    const T* value = Find<T>(name);
    return value == nullptr ? fallback : *value;
  }

  Guards& guards_;
  const Node& node_;
  int opset_;
  std::vector<std::optional<Value>> inputs_;
  std::vector<Result> outputs_;
  std::optional<CountedAxis> counted_;
};

// Count negative axes from the end, and refuse those out of range or repeated.
absl::StatusOr<int> ResolveAxis(int64_t axis, int rank);
absl::StatusOr<Dims> ResolveAxes(Dims axes, int rank);

struct Operator {
  static constexpr int kAnyNumber = INT32_MAX;

  std::string_view name;
  Result (*lower)(Call&);
  // A letter for each input: x for any value, k for a short list that must be known when planning,
  // w for a tensor that must, t for one of which only the type and shape are read. Those after a
  // "|" may be left out; a last "*" allows more of the one before.
  std::string_view inputs = "x";
  // Words "name:kind", where the kind is int, ints, float, floats, string, strings, tensor or
  // graph, or lists the values that are supported: "mode:nearest|linear", "fmod:0|1".
  std::string_view attributes;
  int outputs = 1;
};

// The tables, one for each file in operators/.
std::span<const Operator> ArithmeticOperators();
std::span<const Operator> AttentionOperators();
std::span<const Operator> ConvolutionOperators();
std::span<const Operator> FusedOperators();
std::span<const Operator> IndexingOperators();
std::span<const Operator> MatrixOperators();
std::span<const Operator> NormalizationOperators();
std::span<const Operator> QuantizedOperators();
std::span<const Operator> RecurrentOperators();
std::span<const Operator> ReductionOperators();
std::span<const Operator> ResizeOperators();
std::span<const Operator> SamplingOperators();
std::span<const Operator> ScatterOperators();
std::span<const Operator> SelectionOperators();
std::span<const Operator> ShapeOperators();
std::vector<const Operator*> AllOperators();
const Operator* FindOperator(std::string_view name);  // Null if there is none.

// [N, C * blocks..., in...] -> [N, C, in * blocks...]. Within the channels, the position in the
// block is outermost (ONNX's DCR) or innermost (CRD).
Result DepthToSpace(Builder& builder, const Result& x, const Dims& blocks, bool blocks_outermost);

// For GatherND and ScatterND, whose indices [batch..., any..., K] address K axes of the data after
// the batch axes: the data with all those axes made one, and the indices along that axis.
struct Rows {
  Value data{};
  Value indices{};
};
absl::StatusOr<Rows> AsRows(Call& call, int64_t batch_axes);

#define WINDOW_ATTRIBUTES                                    \
  "kernel_shape:ints strides:ints dilations:ints pads:ints " \
  "auto_pad:NOTSET|SAME_UPPER|SAME_LOWER|VALID "

// Where a kernel of that size slides over the first input, by the node's strides, dilations and
// pads.
absl::StatusOr<Windows> WindowsOf(const Call& call, const Dims& kernel);

}  // namespace convlane::onnx
