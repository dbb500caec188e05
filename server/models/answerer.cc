#include "server/models/answerer.h"

#include <algorithm>
#include <cmath>

#include "server/models/errors.h"

namespace convlane::models {

std::string LabelOf(const Labels& labels, int index) {
  return labels.empty() ? absl::StrCat(index) : labels[index];
}

absl::Status CheckLabelCount(const Labels& labels, int64_t classes) {
  if (labels.empty() || std::ssize(labels) == classes) return absl::OkStatus();
  return Invalid("there are ", labels.size(), " labels, but the output has ", classes, " classes");
}

absl::Status NonFinite(int64_t frame) {
  return absl::InternalError(absl::StrCat(
      "the network's output for frame ", frame,
      " is not finite (NaN or infinity); at FP16 precision, its values may have overflowed"));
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

absl::StatusOr<std::vector<float>> PerChannel(std::string_view field, std::span<const float> values,
                                              int channels, float otherwise) {
  if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) {
    return Invalid(field, " must be finite");
  }
  if (values.size() <= 1) return std::vector(channels, values.empty() ? otherwise : values[0]);
  if (std::ssize(values) == channels) return std::vector(values.begin(), values.end());
  return Invalid(field, " has ", values.size(), " values, but there are ", channels, " channels");
}

}  // namespace convlane::models
