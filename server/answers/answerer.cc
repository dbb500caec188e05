#include "server/answers/answerer.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/status/status_macros.h"
#include "server/request/tensors.h"
#include "text/quoted.h"
#include "text/suggestion.h"

namespace convlane::models {

std::string LabelOf(const Labels& labels, int index) {
  return labels.empty() ? absl::StrCat(index) : labels[index];
}

absl::Status CheckLabelCount(const Labels& labels, int64_t classes) {
  if (labels.empty() || std::ssize(labels) == classes) return absl::OkStatus();
  return Invalid("there are ", labels.size(), " labels, but the output has ", classes, " classes");
}

absl::Status NonFinite(int64_t frame) {
  return absl::InternalError(absl::StrCat("the network's output for frame ", frame,
                                          " is not finite (NaN or infinity); if its precision is "
                                          "FP16, its values may have overflowed"));
}

absl::Status CheckFinite(const Seen& seen, const Tensor& result) {
  const auto is_finite = [](float value) { return std::isfinite(value); };
  for (int64_t frame = 0; frame < std::ssize(seen.frames); ++frame) {
    if (!std::ranges::all_of(PartOf<float>(result, frame), is_finite)) return NonFinite(frame);
  }
  return absl::OkStatus();
}

bool LieFromZeroToOne(const Tensor& values) {
  // With room for the rounding of FP16.
  return std::ranges::all_of(values.ToFloats(), [](float x) { return x > -1e-3 && x < 1 + 1e-3; });
}

WireTensor ForEachFrame(std::string name, const Seen& seen, const Tensor& values, Dims shape) {
  if (seen.has_batch_axis) shape.insert(shape.begin(), std::ssize(seen.frames));
  return ToWire(std::move(name), values.Reshaped(shape));
}

absl::StatusOr<int> OutputNamed(const Trial& trial, std::string_view name) {
  if (name.empty()) return 0;
  const std::vector<std::string_view> names(trial.names.begin(), trial.names.end());
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) {
    return Invalid("output is ", Quoted(name), DidYouMean(name, names), "; the network has ",
                   ListNames(names));
  }
  const auto index = static_cast<int>(found - names.begin());
  const Dims& shape = trial.outputs[index].shape();
  const Dims& first = trial.outputs.front().shape();
  if (shape.empty() || first.empty() || shape[0] != first[0]) {
    return Invalid("the output ", Quoted(name), " is ", ToString(shape),
                   "; its first axis must count the frames");
  }
  return index;
}

absl::Status AddOutputAs(graph::Graph& graph, std::string name, graph::Value value, DType dtype) {
  ASSIGN_OR_RETURN(value, graph.Converted(value, dtype));
  graph.AddOutput(std::move(name), value);
  return absl::OkStatus();
}

absl::StatusOr<graph::Value> AddPeakOutputs(graph::Graph& graph, std::string_view name,
                                            graph::Value values, int axis) {
  ASSIGN_OR_RETURN(const graph::Value index,
                   graph.Apply(Reduce{Reduction::kArgMax, {axis}}, {values}));
  RETURN_IF_ERROR(AddOutputAs(graph, absl::StrCat(name, " index"), index, DType::kInt32));
  ASSIGN_OR_RETURN(const graph::Value peak, graph.Apply(Reduce{Reduction::kMax, {axis}}, {values}));
  RETURN_IF_ERROR(AddOutputAs(graph, absl::StrCat(name, " peak"), peak, DType::kFloat32));
  return index;
}

graph::Value OriginOf(const graph::Graph& graph, graph::Value value) {
  using graph::As;
  while (IsFloat(graph.type(value).dtype())) {
    const graph::Node* node = graph.producer(value);
    if (node == nullptr) break;
    const graph::Action& action = node->action;
    if (!As<Copy>(action) && !As<graph::Reshape>(action) && !As<graph::Transpose>(action)) break;
    value = node->inputs[0];
  }
  return value;
}

bool EndsInLinearLayer(const Trial& trial) {
  using graph::As;
  const graph::Graph& graph = trial.graph;
  for (graph::Value value = trial.first_output;;) {
    const graph::Node* node = graph.producer(OriginOf(graph, value));
    if (node == nullptr) return false;
    if (As<Conv>(node->action) || As<MatMul>(node->action)) return true;
    // A bias, or a segmenter's upsampling.
    const auto* sum = As<Elementwise>(node->action);
    const bool adds = sum != nullptr && sum->function == Function::kAdd;
    if (!adds && !As<Interpolate>(node->action)) return false;
    const bool is_second = adds && graph.constant(node->inputs[0]) != nullptr;
    value = node->inputs[is_second ? 1 : 0];
  }
}

}  // namespace convlane::models
