#include "server/answers/detector_head.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_join.h"
#include "kernels/ops/arithmetic.h"
#include "kernels/ops/vision/detect_formulas.h"
#include "text/quoted.h"

namespace convlane::models {
namespace {

using Spec = settings::Detect;

// An end-to-end head names its classes, and nothing but labels says how many there are.
constexpr int kClassesIfUnknown = 8192;
constexpr int kEndToEndRows = 300;  // As Ultralytics exports them.

int CellCount(const Detect& op) {
  int cells = 0;
  for (const Detect::Grid& grid : op.grids) cells += grid.rows * grid.columns;
  return cells;
}

Detect::Grid GridOf(int stride, const PrepareFrame& input) {
  return {stride, CeilDiv(input.height, stride), CeilDiv(input.width, stride)};
}

absl::Status SetGrids(std::span<const int> strides, const PrepareFrame& input, Detect& op) {
  RETURN_IF_ERROR(CheckRange("the number of strides", strides.size(), 1, Detect::kMaxGrids));
  op.grids = {};
  op.grid_count = 0;
  for (const int stride : strides) {
    RETURN_IF_ERROR(CheckRange("a stride", stride, 2, 1024));
    op.grids[op.grid_count++] = GridOf(stride, input);
  }
  return absl::OkStatus();
}

// Sets the grids that have `anchors` cells in all.
absl::Status FitGrids(const Spec& spec, const PrepareFrame& input, int64_t anchors, Detect& op) {
  static constexpr int kUsual[] = {8, 16, 32, 64};
  if (spec.strides().empty()) {
    RETURN_IF_ERROR(SetGrids(kUsual, input, op));
    if (CellCount(op) == anchors) return absl::OkStatus();
  }
  const auto strides = spec.strides().empty() ? std::span<const int>(kUsual, 3)
                                              : std::span<const int>(spec.strides());
  RETURN_IF_ERROR(SetGrids(strides, input, op));
  if (CellCount(op) == anchors) return absl::OkStatus();
  return Invalid("it has ", anchors, " anchors, where strides ", absl::StrJoin(strides, ", "),
                 " give ", CellCount(op));
}

// The first frame of a head that is one output.
class Values {
 public:
  Values(const Tensor& output, bool channels_first)
      : values_(output.ToFloats()),
        anchors_(static_cast<int>(output.shape()[channels_first ? 2 : 1])),
        channels_(static_cast<int>(output.shape()[channels_first ? 1 : 2])),
        channels_first_(channels_first) {}

  int anchors() const { return anchors_; }
  int channels() const { return channels_; }
  float at(int anchor, int channel) const {
    return values_[channels_first_ ? channel * anchors_ + anchor : anchor * channels_ + channel];
  }

 private:
  std::vector<float> values_;
  int anchors_;
  int channels_;
  bool channels_first_;
};

// Values that are not finite say nothing of the layout: they fail frames, not the model.
absl::Status CheckScores(const Values& head, const Detect& op) {
  constexpr float kRounding = 1e-3F;
  const int first = op.objectness_at == Detect::kAbsent ? op.scores_at : op.objectness_at;
  for (int anchor = 0; anchor < head.anchors(); ++anchor) {
    for (int channel = first; channel < op.scores_at + op.score_count(); ++channel) {
      const float score = head.at(anchor, channel);
      if (!IsFinite(score) || (score >= -kRounding && score <= 1 + kRounding)) continue;
      return Invalid("channel ", channel, " would be a score from 0 to 1, but holds ", score,
                     " on a test picture (a pose model needs detect { keypoints: N })");
    }
    if (op.class_at == Detect::kAbsent) continue;
    const float named = head.at(anchor, op.class_at);
    if (IsFinite(named) &&
        (named != std::floor(named) || named < 0 || named >= static_cast<float>(op.classes))) {
      return Invalid("channel ", op.class_at, " would be a class below ", op.classes,
                     ", but holds ", named, " on a test picture");
    }
  }
  return absl::OkStatus();
}

// Whether most boxes are centred near their own cells of `grids`, as boxes in pixels are.
bool FollowsCells(const Values& head, const Detect& grids) {
  int far_cells = 0;
  int followed = 0;
  for (int anchor = 0; anchor < head.anchors(); ++anchor) {
    const Cell cell = CellOf(grids, anchor);
    const float x = (cell.x + 0.5F) * cell.stride;
    const float y = (cell.y + 0.5F) * cell.stride;
    if (x + y < 32) continue;
    ++far_cells;
    followed += std::abs(head.at(anchor, 0) - x) + std::abs(head.at(anchor, 1) - y) < (x + y) / 2;
  }
  return followed * 2 > far_cells;
}

// YOLOX is exported with its boxes decoded or not, in the same shape.
absl::Status CheckBoxes(const Values& head, const Spec& spec, const PrepareFrame& input,
                        const Detect& op) {
  if (spec.head() == Spec::YOLOX) {
    if (!FollowsCells(head, op)) return absl::OkStatus();
    return Invalid(
        "its boxes are already in pixels; for such an export, add detect { head: YOLOV5 }");
  }
  Detect grids;
  if (spec.head() == Spec::YOLOV5 && FitGrids(spec, input, head.anchors(), grids).ok() &&
      !FollowsCells(head, grids)) {
    return Invalid("it has one box for each cell, and not in pixels: that is a YOLOX head");
  }
  float largest = 0;
  for (int anchor = 0; anchor < head.anchors(); ++anchor) {
    for (int channel = 0; channel < 4; ++channel) {
      largest = std::max(largest, std::abs(head.at(anchor, channel)));
    }
  }
  if (largest == 0 || largest > 2) return absl::OkStatus();
  return Invalid("its boxes would be in pixels, but reach only ", largest, " on a test picture");
}

// Everything is in the first output: box, objectness if any, classes, keypoints, unused channels.
absl::Status ReadSingleOutput(const Settings& settings, const Trial& trial, DetectorHead& head) {
  const Spec& spec = settings.values.detect();
  const Tensor& output = trial.outputs.front();
  if (output.type().rank() != 3 || !IsFloat(output.dtype())) {
    return Invalid("the first output must be floats with three axes");
  }
  head.parts = {{0}};
  head.channels_first = spec.head() == Spec::YOLOV8;
  const Values values(output, head.channels_first);
  Detect& op = head.op;
  op.keypoints = spec.keypoints();
  op.keypoint_values = spec.keypoint_values();
  op.keypoints_at = values.channels() - spec.unused_channels() - op.keypoints * op.keypoint_values;

  if (spec.head() == Spec::END_TO_END) {
    if (op.keypoints_at != 6) return Invalid("each row must be x1, y1, x2, y2, score and class");
    op.class_at = 5;
    op.classes = settings.labels.empty() ? kClassesIfUnknown : std::ssize(settings.labels);
    op.suppress = false;
  } else {
    // With one or two classes, its rows would pass for a YOLOv5 head's.
    if (output.shape()[1] == kEndToEndRows && output.shape()[2] == 6) {
      return Invalid("that is the shape of an END_TO_END head");
    }
    op.boxes = Detect::Boxes::kCentreSize;
    if (spec.head() != Spec::YOLOV8) op.objectness_at = op.scores_at++;
    op.classes = op.keypoints_at - op.scores_at;
    if (op.classes < 1)
      return Invalid("its ", values.channels(), " channels leave none for classes");
    if (settings.labels.empty() && values.channels() > std::max(values.anchors(), 256)) {
      return Invalid("it would have ", op.classes, " classes and only ", values.anchors(),
                     " anchors");
    }
    RETURN_IF_ERROR(CheckLabelCount(settings.labels, op.classes));
  }
  if (spec.head() == Spec::YOLOX) {
    op.boxes = Detect::Boxes::kCellOffsets;
    RETURN_IF_ERROR(FitGrids(spec, trial.prepare, values.anchors(), op));
  }
  RETURN_IF_ERROR(CheckScores(values, op));
  return CheckBoxes(values, spec, trial.prepare, op);
}

// Each stride has an output named PREFIX + stride for each prefix. Returns their channels.
absl::StatusOr<std::vector<int>> ReadOutputsByStride(const Spec& spec, const Trial& trial,
                                                     std::span<const std::string_view> prefixes,
                                                     DetectorHead& head) {
  int64_t anchors = 0;
  for (size_t i = 0; i < trial.names.size(); ++i) {
    const Dims& shape = trial.outputs[i].shape();
    if (trial.names[i].starts_with(prefixes[0]) && shape.size() == 3) anchors += shape[1];
  }
  if (anchors == 0) return Invalid("no output is named like ", prefixes[0], "8");
  RETURN_IF_ERROR(FitGrids(spec, trial.prepare, anchors, head.op));

  std::vector<int> channels;
  for (const Detect::Grid& grid : std::span(head.op.grids).first(head.op.grid_count)) {
    std::vector<int>& parts = head.parts.emplace_back();
    for (const std::string_view prefix : prefixes) {
      const std::string name = absl::StrCat(prefix, grid.stride);
      const auto index = std::ranges::find(trial.names, name) - trial.names.begin();
      if (index == std::ssize(trial.names)) return Invalid("no output is named ", name);
      const Dims& shape = trial.outputs[index].shape();
      if (shape.size() == 3 && channels.size() < prefixes.size()) channels.push_back(shape[2]);
      if (shape.size() != 3 || shape[1] != grid.rows * grid.columns ||
          shape[2] != channels[parts.size()]) {
        return Invalid(name, " must be [N, ", grid.rows * grid.columns,
                       ", channels], with the channels of the other strides");
      }
      parts.push_back(static_cast<int>(index));
    }
  }
  return channels;
}

absl::Status ReadYunet(const Spec& spec, const Trial& trial, DetectorHead& head) {
  static constexpr std::string_view kPrefixes[] = {"bbox_", "obj_", "cls_", "kps_"};
  ASSIGN_OR_RETURN(const std::vector<int> channels,
                   ReadOutputsByStride(spec, trial, kPrefixes, head));
  if (channels[0] != 4 || channels[1] != 1 || channels[3] % 2 != 0) {
    return Invalid("bbox must have 4 channels, obj 1 and kps an even number");
  }
  Detect& op = head.op;
  op.boxes = Detect::Boxes::kCellOffsets;
  op.objectness_at = op.scores_at++;
  op.classes = channels[2];
  op.keypoints_at = op.scores_at + op.classes;
  op.keypoints = channels[3] / 2;
  op.root_score = true;
  return absl::OkStatus();
}

absl::Status ReadNanodet(const Spec& spec, const Trial& trial, DetectorHead& head) {
  static constexpr std::string_view kPrefixes[] = {"dis_pred_stride_", "cls_pred_stride_"};
  ASSIGN_OR_RETURN(const std::vector<int> channels,
                   ReadOutputsByStride(spec, trial, kPrefixes, head));
  if (channels[0] % 4 != 0) return Invalid("dis_pred must have as many bins for each of 4 sides");
  Detect& op = head.op;
  op.boxes = Detect::Boxes::kSideBins;
  op.bins = channels[0] / 4;
  op.scores_at = channels[0];
  op.classes = channels[1];
  return absl::OkStatus();
}

absl::Status ReadLayout(const Settings& settings, const Trial& trial, DetectorHead& head) {
  const Spec& spec = settings.values.detect();
  if (spec.head() != Spec::YUNET && spec.head() != Spec::NANODET) {
    return ReadSingleOutput(settings, trial, head);
  }
  RETURN_IF_ERROR(spec.head() == Spec::YUNET ? ReadYunet(spec, trial, head)
                                             : ReadNanodet(spec, trial, head));
  // The scores of a head in parts stand alone in the output that follows the box and objectness.
  const int scores = head.parts[0][head.op.objectness_at == Detect::kAbsent ? 1 : 2];
  RETURN_IF_ERROR(CheckScores(Values(trial.outputs[scores], false),
                              {.scores_at = 0, .classes = head.op.classes}));
  return CheckLabelCount(settings.labels, head.op.classes);
}

}  // namespace

Detect DetectorHead::OpFor(const PrepareFrame& input) const {
  Detect sized = op;
  for (int i = 0; i < op.grid_count; ++i) sized.grids[i] = GridOf(op.grids[i].stride, input);
  return sized;
}

absl::StatusOr<graph::Value> DetectorHead::Assemble(graph::Graph& graph,
                                                    std::span<const graph::Value> outputs) const {
  const auto join = [&](const std::vector<graph::Value>& values, int axis) {
    return values.size() == 1 ? values[0] : graph.Concatenated(values, axis);
  };
  std::vector<graph::Value> strides;
  for (const std::vector<int>& indices : parts) {
    std::vector<graph::Value> pieces;
    for (const int index : indices) {
      ASSIGN_OR_RETURN(pieces.emplace_back(), graph.Converted(outputs[index], DType::kFloat32));
    }
    ASSIGN_OR_RETURN(strides.emplace_back(), join(pieces, 2));
  }
  ASSIGN_OR_RETURN(const graph::Value head, join(strides, 1));
  return channels_first ? graph.Transposed(head, {0, 2, 1}) : head;
}

absl::StatusOr<DetectorHead> ReadDetectorHead(const Settings& settings, const Trial& trial) {
  const Spec& spec = settings.values.detect();
  if (spec.head() == Spec::HEAD_UNSPECIFIED) return Invalid("detect needs a head, or a preset");
  RETURN_IF_ERROR(CheckRange("keypoints", spec.keypoints(), 0, 1024));
  RETURN_IF_ERROR(CheckRange("keypoint_values", spec.keypoint_values(), 2, 3));
  RETURN_IF_ERROR(
      CheckRange("classes_per_anchor", spec.classes_per_anchor(), 1, Detect::kMaxClassesPerAnchor));
  RETURN_IF_ERROR(CheckRange("unused_channels", spec.unused_channels(), 0, 1 << 16));

  DetectorHead head{.op = {.class_agnostic = spec.class_agnostic(),
                           .clip = spec.clip_boxes(),
                           .clip_keypoints = spec.clip_keypoints(),
                           .max_candidates = spec.max_candidates(),
                           .max_detections = spec.max_detections()}};
  if (const absl::Status status = ReadLayout(settings, trial, head); !status.ok()) {
    return Invalid("the network (first output ", ToString(trial.outputs.front().type()),
                   ") does not have a ", Spec::Head_Name(spec.head()), " head: ", status.message());
  }
  head.op.classes_per_anchor = std::min(spec.classes_per_anchor(), head.op.score_count());
  return head;
}

}  // namespace convlane::models
