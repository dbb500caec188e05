// Heads with a set of queries, whose boxes need no NMS.

#include <algorithm>
#include <array>
#include <cmath>
#include <initializer_list>
#include <optional>
#include <ranges>
#include <string_view>
#include <vector>

#include "absl/status/status_macros.h"
#include "kernels/ops/vision/detect_formulas.h"
#include "server/answers/detect/layouts.h"
#include "text/quoted.h"

namespace convlane::models {
namespace {

using Outputs = DetectorHead::Outputs;

constexpr int kSides = 4;
constexpr int kClassColumn = 5;  // Of a row that is a box, a score and a class.

std::optional<int> FindOutput(const Trial& trial, std::initializer_list<std::string_view> names) {
  const auto found = std::ranges::find_first_of(trial.names, names);
  if (found == trial.names.end()) return std::nullopt;
  return static_cast<int>(found - trial.names.begin());
}

bool HoldsQueries(const Tensor& output) {
  return IsFloat(output.dtype()) && output.type().rank() == 3;
}

absl::Status CheckFractions(const HeadValues& boxes) {
  for (int query = 0; query < boxes.anchors(); ++query) {
    for (int side = 0; side < 2; ++side) {
      const float centre = boxes.at(query, side);
      if (!IsFinite(centre) || std::abs(centre) <= 4) continue;
      return Invalid("its boxes would be fractions of the input, but one is centred at ", centre,
                     " on a test picture");
    }
  }
  return absl::OkStatus();
}

// Boxes in the input's pixels from boxes in fractions of it, and then `rest`.
onnx::Result InPixels(onnx::Builder& builder, const PrepareFrame& input,
                      const onnx::Result& fractions, const onnx::Result& rest) {
  const auto width = static_cast<float>(input.width);
  const auto height = static_cast<float>(input.height);
  const float sides[] = {width, height, width, height};
  const onnx::Result boxes =
      builder.Map(Function::kMul, {fractions, builder.Constant(Tensor::Floats({kSides}, sides))});
  return builder.Concat({boxes, rest}, 2);
}

// For a head that ends by ranking its queries' classes, [N, queries, classes], as one list.
int RankedClasses(const Settings& settings, const Trial& trial) {
  if (!settings.labels.empty()) return static_cast<int>(settings.labels.size());
  for (const graph::Node& node : trial.graph.nodes() | std::views::reverse) {
    if (!graph::As<TopK>(node.action)) continue;
    const Dims& scores = trial.graph.type(OriginOf(trial.graph, node.inputs[0])).shape();
    const bool is_flattened = scores.size() == 3 && trial.graph.type(node.inputs[0]).rank() == 2;
    if (is_flattened && scores[2] <= Detect::kMaxClasses) return static_cast<int>(scores[2]);
    break;
  }
  return kClassesIfUnknown;
}

// transformers' outputs. With `no_object`, the last logit is that of no object.
absl::Status ReadLogits(const Settings& settings, const Trial& trial, bool no_object,
                        DetectorHead& head) {
  if (trial.outputs.size() < 2) return Invalid("it must give logits and pred_boxes");
  const int logits = FindOutput(trial, {"logits", "pred_logits"}).value_or(0);
  const int boxes = FindOutput(trial, {"pred_boxes"}).value_or(1);
  const Dims& shape = trial.outputs[logits].shape();
  if (!HoldsQueries(trial.outputs[logits]) || !HoldsQueries(trial.outputs[boxes]) ||
      trial.outputs[boxes].shape() != Dims{shape[0], shape[1], kSides}) {
    return Invalid("it must give logits [N, queries, classes] and pred_boxes [N, queries, 4]");
  }
  head.op.boxes = Detect::Boxes::kCentreSize;
  head.op.classes = static_cast<int>(shape[2]) - (no_object ? 1 : 0);
  if (head.op.classes < 1) return Invalid("its logits leave none for classes");
  // transformers keeps as many of the best pairs of a query and a class as there are queries.
  head.op.max_detections = std::min(head.op.max_detections, static_cast<int>(shape[1]));
  head.assemble = [=](onnx::Builder& builder, const PrepareFrame& input, Outputs outputs) {
    const onnx::Result values = builder.Convert(outputs[logits], DType::kFloat32);
    return InPixels(builder, input, builder.Convert(outputs[boxes], DType::kFloat32),
                    no_object ? builder.Apply(Softmax{.axis = 2}, {values})
                              : builder.Activate(values, {Activation::Kind::kSigmoid}));
  };
  RETURN_IF_ERROR(CheckFractions(HeadValues(trial.outputs[boxes], /*channels_first=*/false)));
  return CheckLabelCount(settings.labels, head.op.classes);
}

// The authors' exports, whose corners are in the pixels of their input orig_target_sizes.
absl::Status ReadRanked(const Settings& settings, const Trial& trial, DetectorHead& head) {
  const std::optional<int> boxes = FindOutput(trial, {"boxes"});
  const std::optional<int> scores = FindOutput(trial, {"scores"});
  const std::optional<int> labels = FindOutput(trial, {"labels"});
  if (!boxes || !scores || !labels) return Invalid("it must give labels, boxes and scores");
  const Dims& rows = trial.outputs[*scores].shape();
  if (rows.size() != 2 || Product(rows) == 0 || trial.outputs[*labels].shape() != rows ||
      trial.outputs[*boxes].shape() != Dims{rows[0], rows[1], kSides}) {
    return Invalid("labels and scores must be [N, queries], and boxes [N, queries, 4]");
  }
  head.op.class_at = kClassColumn;
  head.op.classes = RankedClasses(settings, trial);
  head.assemble = [indices = std::array{*boxes, *scores, *labels}](
                      onnx::Builder& builder, const PrepareFrame&, Outputs outputs) {
    std::vector<onnx::Result> columns;
    for (const int index : indices) {
      Dims shape = builder.shape(outputs[index]);
      shape.resize(3, 1);
      columns.push_back(builder.Reshape(builder.Convert(outputs[index], DType::kFloat32), shape));
    }
    return builder.Concat(columns, 2);
  };
  const Dims column = {rows[0], rows[1], 1};
  RETURN_IF_ERROR(
      CheckScores(HeadValues(trial.outputs[*scores].Reshaped(column), false), {.scores_at = 0}));
  const int64_t highest = std::ranges::max(trial.outputs[*labels].ToInts());
  if (highest < head.op.classes) return absl::OkStatus();
  return Invalid("it names class ", highest, " on a test picture, but there are ", head.op.classes,
                 " labels");
}

// Ultralytics' one output: each box is followed by its score and class, or by each class's score.
absl::Status ReadRows(const Settings& settings, const Trial& trial, DetectorHead& head) {
  const Tensor& output = trial.outputs.front();
  if (!HoldsQueries(output) || output.shape()[2] <= kSides) {
    return Invalid("its one output must be floats, [N, queries, 4 + classes] or [N, queries, 6]");
  }
  const HeadValues rows(output, /*channels_first=*/false);
  const auto names_class = [&](int query) {
    return rows.at(query, kClassColumn) == std::floor(rows.at(query, kClassColumn));
  };
  Detect& op = head.op;
  op.boxes = Detect::Boxes::kCentreSize;
  op.classes = rows.channels() - kSides;
  if (rows.channels() == kClassColumn + 1 &&
      std::ranges::all_of(std::views::iota(0, rows.anchors()), names_class)) {
    op.class_at = kClassColumn;
    op.classes = RankedClasses(settings, trial);
  }
  head.assemble = [rest = rows.channels() - kSides](onnx::Builder& builder,
                                                    const PrepareFrame& input, Outputs outputs) {
    const onnx::Result all = builder.Convert(outputs[0], DType::kFloat32);
    return InPixels(builder, input, builder.Slice(all, 2, 0, kSides),
                    builder.Slice(all, 2, kSides, rest));
  };
  RETURN_IF_ERROR(CheckFractions(rows));
  RETURN_IF_ERROR(CheckScores(rows, op));
  return CheckLabelCount(settings.labels, op.classes);
}

}  // namespace

absl::Status ReadDetrHead(const Settings& settings, const Trial& trial, DetectorHead& head) {
  head.op.suppress = false;
  return ReadLogits(settings, trial, /*no_object=*/true, head);
}

absl::Status ReadRtdetrHead(const Settings& settings, const Trial& trial, DetectorHead& head) {
  head.op.suppress = false;
  if (trial.outputs.size() == 1) return ReadRows(settings, trial, head);
  if (FindOutput(trial, {"scores"})) return ReadRanked(settings, trial, head);
  return ReadLogits(settings, trial, /*no_object=*/false, head);
}

}  // namespace convlane::models
