// Heads that are one output: a box, objectness if any, classes, keypoints and further channels.

#include <algorithm>
#include <cmath>

#include "absl/status/status_macros.h"
#include "kernels/ops/vision/detect_formulas.h"
#include "server/answers/detect/layouts.h"
#include "text/quoted.h"

namespace convlane::models {
namespace {

using Spec = settings::Detect;

constexpr int kEndToEndRows = 300;  // As Ultralytics exports them.

// Whether most boxes are centred near their own cells of `grids`, as boxes in pixels are.
bool FollowsCells(const HeadValues& head, const Detect& grids) {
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
absl::Status CheckBoxes(const HeadValues& head, const Spec& spec, const PrepareFrame& input,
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

// How many channels follow the keypoints. Masks and angles are read from those called unused.
absl::StatusOr<int> LastChannels(const Spec& spec, const Trial& trial) {
  if (spec.oriented() && (spec.masks() || spec.keypoints() > 0 || spec.head() == Spec::YOLOX)) {
    return Invalid("oriented boxes go with neither masks, keypoints nor a YOLOX head");
  }
  if (!spec.masks()) return std::max(spec.unused_channels(), spec.oriented() ? 1 : 0);
  if (trial.outputs.size() < 2 || trial.outputs[1].type().rank() != 4 ||
      !IsFloat(trial.outputs[1].dtype())) {
    return Invalid("for masks, the second output must be floats [N, prototypes, H, W]");
  }
  return std::max(spec.unused_channels(), static_cast<int>(trial.outputs[1].shape()[1]));
}

}  // namespace

absl::Status ReadYoloHead(const Settings& settings, const Trial& trial, DetectorHead& head) {
  const Spec& spec = settings.values.detect();
  const Tensor& output = trial.outputs.front();
  if (output.type().rank() != 3 || !IsFloat(output.dtype())) {
    return Invalid("the first output must be floats with three axes");
  }
  const bool channels_first = spec.head() == Spec::YOLOV8;
  head.assemble = [=](onnx::Builder& builder, const PrepareFrame&, DetectorHead::Outputs outputs) {
    const onnx::Result floats = builder.Convert(outputs[0], DType::kFloat32);
    return channels_first ? builder.Transpose(floats, {0, 2, 1}) : floats;
  };
  const HeadValues values(output, channels_first);
  ASSIGN_OR_RETURN(const int last_channels, LastChannels(spec, trial));
  Detect& op = head.op;
  op.keypoints = spec.keypoints();
  op.keypoint_values = spec.keypoint_values();
  op.keypoints_at = values.channels() - last_channels - op.keypoints * op.keypoint_values;

  if (spec.head() == Spec::END_TO_END) {
    if (op.keypoints_at != 6) return Invalid("each row must be x1, y1, x2, y2, score and class");
    if (spec.oriented()) op.boxes = Detect::Boxes::kCentreSize;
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

}  // namespace convlane::models
