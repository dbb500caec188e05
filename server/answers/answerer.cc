#include "server/answers/answerer.h"

#include "text/quoted.h"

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
