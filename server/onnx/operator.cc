#include "server/onnx/operator.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

namespace convlane::onnx {

std::vector<Result> Call::inputs() const {
  std::vector<Result> values;
  for (const std::optional<Value>& value : inputs_) {
    if (value) values.emplace_back(*value);
  }
  return values;
}

absl::Status Call::CheckShape(int index, const Dims& wanted) const {
  if (!has_input(index) || shape(input(index)) == wanted) return absl::OkStatus();
  return Invalid("the shape of input ", index, " is ", ToString(shape(input(index))),
                 "; it must be ", ToString(wanted));
}

Dims Call::InputInts(int index) const {
  if (!has_input(index)) return {};
  const std::vector<int64_t> values = constant(input(index))->ToInts();
  return {values.begin(), values.end()};
}

std::vector<float> Call::InputFloats(int index) const {
  return has_input(index) ? constant(input(index))->ToFloats() : std::vector<float>();
}

Dims Call::InputOrInts(int index, std::string_view name) const {
  return has_input(index) ? InputInts(index) : Ints(name);
}

absl::StatusOr<int> Call::Axis(int64_t fallback) const {
  return ResolveAxis(Int("axis", fallback), rank(input()));
}

Result Call::Nested(std::string_view op, const std::vector<Result>& inputs, Attributes attributes) {
  std::vector<std::optional<Value>> values;
  for (const Result& input : inputs) {
    ASSIGN_OR_RETURN(values.emplace_back(), input);
  }
  const Node node{.outputs = {"result"}, .attributes = std::move(attributes)};
  Call call(graph(), tables(), guards_, node, kNewestOpset, std::move(values));
  return FindOperator(op)->lower(call);
}

void Call::SetOutput(int index, const Result& value) {
  if (index >= std::ssize(outputs_)) outputs_.resize(index + 1);
  outputs_[index] = value;
}

absl::StatusOr<int> ResolveAxis(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) return Invalid("axis is ", axis, "; there are ", rank, " axes");
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

absl::StatusOr<Dims> ResolveAxes(Dims axes, int rank) {
  for (auto axis = axes.begin(); axis != axes.end(); ++axis) {
    ASSIGN_OR_RETURN(*axis, ResolveAxis(*axis, rank));
    if (std::find(axes.begin(), axis, *axis) != axis) {
      return Invalid("axis ", *axis, " is named twice");
    }
  }
  return axes;
}

std::vector<const Operator*> AllOperators() {
  std::vector<const Operator*> rows;
  for (const std::span<const Operator> table :
       {ArithmeticOperators(), AttentionOperators(), ConvolutionOperators(), FusedOperators(),
        IndexingOperators(), MatrixOperators(), NormalizationOperators(), QuantizedOperators(),
        RecurrentOperators(), ReductionOperators(), ResizeOperators(), SamplingOperators(),
        ScatterOperators(), SelectionOperators(), ShapeOperators()}) {
    for (const Operator& row : table) rows.push_back(&row);
  }
  return rows;
}

const Operator* FindOperator(std::string_view name) {
  static const auto kByName = [] {
    std::unordered_map<std::string_view, const Operator*> by_name;
    for (const Operator* row : AllOperators()) by_name[row->name] = row;
    return by_name;
  }();
  const auto found = kByName.find(name);
  return found == kByName.end() ? nullptr : found->second;
}

}  // namespace convlane::onnx
