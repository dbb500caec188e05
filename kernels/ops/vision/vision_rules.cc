// The rules of PrepareFrame and Detect.
#include <algorithm>
#include <cstdint>
#include <string_view>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "kernels/ops/errors.h"
#include "kernels/ops/key.h"
#include "kernels/ops/rules.h"
#include "kernels/ops/vision/box_filter.h"
#include "kernels/ops/vision/vision.h"

namespace convlane {
namespace {

absl::Status CheckTable(const TensorType& table, int words) {
  if (table.dtype() != DType::kInt64 || table.rank() != 2 || table.dim(1) < words) {
    return absl::InvalidArgumentError(absl::StrCat("the frame table is ", ToString(table),
                                                   "; it must be INT64 [N, ", words, " or more]"));
  }
  return CheckRange("the number of frames", table.dim(0), 1, UINT16_MAX);
}

absl::Status CheckGrids(const Detect& op, int64_t anchors) {
  if (op.boxes != Detect::Boxes::kCellOffsets && op.boxes != Detect::Boxes::kSideBins) {
    return CheckRange("the number of strides", op.grid_count, 0, 0);
  }
  RETURN_IF_ERROR(CheckRange("the number of strides", op.grid_count, 1, Detect::kMaxGrids));
  int64_t cells = 0;
  for (const Detect::Grid& grid : std::span(op.grids).first(op.grid_count)) {
    for (const int size : {grid.stride, grid.rows, grid.columns}) {
      RETURN_IF_ERROR(CheckRange("a grid's stride or side", size, 1, FrameFormat::kMaxSide));
    }
    cells += int64_t{grid.rows} * grid.columns;
  }
  if (cells == anchors) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("the strides give ", cells, " cells, but the head has ", anchors, " anchors"));
}

absl::Status CheckChannels(const Detect& op, int64_t channels) {
  const auto fits = [&](std::string_view what, int at, int64_t count) {
    if (count == 0 || (at >= 0 && at + count <= channels)) return absl::OkStatus();
    return absl::InvalidArgumentError(absl::StrCat(what, " would take ", count, " channels from ",
                                                   at, " on; the head has ", channels));
  };
  const bool binned = op.boxes == Detect::Boxes::kSideBins;
  RETURN_IF_ERROR(CheckRange("bins", op.bins, 1, binned ? 64 : 1));
  RETURN_IF_ERROR(CheckRange("keypoints", op.keypoints, 0, 1024));
  RETURN_IF_ERROR(CheckRange("keypoint_values", op.keypoint_values, 2, 3));
  RETURN_IF_ERROR(fits("the box", 0, int64_t{4} * op.bins));
  RETURN_IF_ERROR(fits("the scores", op.scores_at, op.score_count()));
  RETURN_IF_ERROR(fits("objectness", op.objectness_at, op.objectness_at != Detect::kAbsent));
  RETURN_IF_ERROR(fits("the class", op.class_at, op.class_at != Detect::kAbsent));
  return fits("the keypoints", op.keypoints_at, int64_t{op.keypoints} * op.keypoint_values);
}

Results Check(const PrepareFrame& op, Inputs inputs, Wanted result) {
  RETURN_IF_ERROR(CheckRange("the number of inputs", std::ssize(inputs), 1, 1));
  RETURN_IF_ERROR(CheckTable(inputs[0], kFrameRowWords));
  RETURN_IF_ERROR(CheckRange("height", op.height, 1, FrameFormat::kMaxSide));
  RETURN_IF_ERROR(CheckRange("width", op.width, 1, FrameFormat::kMaxSide));
  const DType dtype = result.value_or(DType::kFloat32);
  if (!IsFloat(dtype)) {
    return absl::InvalidArgumentError(
        absl::StrCat("a prepared frame is FP32 or FP16, not ", ToString(dtype)));
  }
  ASSIGN_OR_RETURN(const TensorType type,
                   TensorType::Make(dtype, {inputs[0].dim(0), op.channels(), op.height, op.width}));
  return std::vector{type};
}

Results Check(const Detect& op, Inputs inputs, Wanted result) {
  RETURN_IF_ERROR(CheckRange("the number of inputs", std::ssize(inputs), 2, 2));
  RETURN_IF_ERROR(CheckRange("classes", op.classes, 1, Detect::kMaxClasses));
  RETURN_IF_ERROR(CheckRange("classes_per_anchor", op.classes_per_anchor, 1,
                             std::min(op.score_count(), Detect::kMaxClassesPerAnchor)));
  RETURN_IF_ERROR(CheckRange("max_candidates", op.max_candidates, 1, Detect::kMaxCandidates));
  RETURN_IF_ERROR(CheckRange("max_detections", op.max_detections, 1, Detect::kMaxDetections));
  RETURN_IF_ERROR(CheckTable(inputs[0], kFrameRowWords + BoxFilterWords(op.classes)));
  const int64_t frames = inputs[0].dim(0);
  const TensorType& head = inputs[1];
  if (!IsFloat(head.dtype()) || head.rank() != 3 || head.dim(0) != frames || head.dim(1) == 0) {
    return absl::InvalidArgumentError(absl::StrCat("the head is ", ToString(head),
                                                   "; it must be FP32 or FP16 [", frames,
                                                   ", anchors, channels]"));
  }
  RETURN_IF_ERROR(CheckGrids(op, head.dim(1)));
  RETURN_IF_ERROR(CheckChannels(op, head.dim(2)));
  if (result.value_or(DType::kFloat32) != DType::kFloat32) {
    return absl::InvalidArgumentError(absl::StrCat("detections are FP32, not ", ToString(*result)));
  }
  ASSIGN_OR_RETURN(
      const TensorType type,
      TensorType::Make(DType::kFloat32, {frames, 1 + op.max_detections, op.columns()}));
  return std::vector{type};
}

std::string Describe(const PrepareFrame& op) {
  return absl::StrCat("prepare frame ", op.width, "x", op.height);
}

std::string Describe(const Detect& op) {
  return absl::StrCat("detect ", op.classes, op.classes == 1 ? " class" : " classes",
                      op.suppress ? " nms" : "");
}

void AppendFields(const PrepareFrame& op, std::string& key) {
  const auto& [height, width, colour, interpolation, pad_level, scale, bias] = op;
  AppendToKey(key, height, width, colour, interpolation, pad_level, scale, bias);
}

void AppendFields(const Detect& op, std::string& key) {
  AppendToKey(key, op.boxes, op.bins, op.grid_count, op.grids, op.objectness_at, op.scores_at,
              op.class_at, op.keypoints_at, op.classes, op.keypoints, op.keypoint_values,
              op.classes_per_anchor, op.root_score, op.suppress, op.class_agnostic, op.clip,
              op.clip_keypoints, op.max_candidates, op.max_detections);
}

Traits Declare(const PrepareFrame&) {
  return {Batching::kImages,
          ResultRange::kMayGrow,
          Arrangement::kLikeFirstInput,
          {{InputRole::kValues}}};
}

Traits Declare(const Detect&) {
  return {Batching::kImages, ResultRange::kMayGrow, Arrangement::kLikeFirstInput,
          Traits::Inputs(2, {InputRole::kValues})};
}

template <class Primitive>
constexpr Rules<Primitive> kRules = {.check = Check,
                                     .traits = Declare,
                                     .operations = OneForEachElement<Primitive>,
                                     .describe = Describe,
                                     .append_key = AppendFields,
                                     .shift_axes = NoAxisFields<Primitive>};

}  // namespace

const Rules<PrepareFrame>& RulesOf(const PrepareFrame&) { return kRules<PrepareFrame>; }
const Rules<Detect>& RulesOf(const Detect&) { return kRules<Detect>; }

}  // namespace convlane
