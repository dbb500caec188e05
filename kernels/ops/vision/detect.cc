#include "kernels/ops/vision/detect.h"

#include <algorithm>
#include <cstdint>
#include <string_view>
#include <type_traits>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "kernels/ops/checks.h"
#include "kernels/ops/errors.h"
#include "kernels/ops/key.h"
#include "kernels/ops/vision/box_filter.h"
#include "kernels/ops/vision/frame_table.h"

namespace convlane {
namespace {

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

absl::Status CheckHead(const Detect& op, const TensorType& table, const TensorType& head) {
  RETURN_IF_ERROR(CheckRange("classes", op.classes, 1, Detect::kMaxClasses));
  RETURN_IF_ERROR(CheckRange("classes_per_anchor", op.classes_per_anchor, 1,
                             std::min(op.score_count(), Detect::kMaxClassesPerAnchor)));
  RETURN_IF_ERROR(CheckFrameTable(table, kFrameRowWords + BoxFilterWords(op.classes)));
  if (!IsFloat(head.dtype()) || head.rank() != 3 || head.dim(0) != table.dim(0)) {
    return Invalid("the head is ", ToString(head), "; it must be FP32 or FP16 [", table.dim(0),
                   ", anchors, channels]");
  }
  RETURN_IF_ERROR(CheckRange("the number of anchors", head.dim(1), 1, Detect::kMaxAnchors));
  RETURN_IF_ERROR(CheckGrids(op, head.dim(1)));
  return CheckChannels(op, head.dim(2));
}

Results CandidateTypes(int64_t frames, int64_t slots) {
  ASSIGN_OR_RETURN(const TensorType words, TensorType::Make(DType::kInt32, {frames, slots}));
  ASSIGN_OR_RETURN(const TensorType boxes, TensorType::Make(DType::kFloat32, {frames, slots, 4}));
  return std::vector{words, boxes, words};
}

// `inputs` begin with the table and the candidates.
absl::Status CheckCandidates(Inputs inputs, int64_t slots) {
  ASSIGN_OR_RETURN(const std::vector<TensorType> types, CandidateTypes(inputs[0].dim(0), slots));
  for (size_t i = 0; i < types.size(); ++i) {
    if (inputs[1 + i] == types[i]) continue;
    return Invalid("input ", 1 + i, " is ", ToString(inputs[1 + i]), "; it must be ",
                   ToString(types[i]));
  }
  return absl::OkStatus();
}

Results Check(const DecodeBoxes& op, Inputs inputs, Wanted wanted) {
  RETURN_IF_ERROR(CheckCount(inputs, 2));
  RETURN_IF_ERROR(CheckHead(op.detect, inputs[0], inputs[1]));
  RETURN_IF_ERROR(CheckDType("the ranks", wanted.value_or(DType::kInt32), {DType::kInt32}));
  return CandidateTypes(inputs[0].dim(0), op.detect.Slots(inputs[1].dim(1)));
}

Results Check(const SelectBoxes& op, Inputs inputs, Wanted wanted) {
  RETURN_IF_ERROR(CheckCount(inputs, SelectBoxes::kClasses + 1));
  RETURN_IF_ERROR(CheckRange("max_candidates", op.max_candidates, 1, Detect::kMaxCandidates));
  RETURN_IF_ERROR(CheckRange("max_detections", op.max_detections, 1, Detect::kMaxDetections));
  RETURN_IF_ERROR(CheckFrameTable(inputs[0], kFrameRowWords + BoxFilterWords(0)));
  const TensorType& ranks = inputs[SelectBoxes::kRanks];
  RETURN_IF_ERROR(CheckRank("the ranks", ranks, 2));
  RETURN_IF_ERROR(CheckCandidates(inputs, RoundUp(ranks.dim(1), Detect::kSlotMultiple)));
  return FixedResult(DType::kInt32, wanted,
                     {ranks.dim(0), SelectBoxes::kFirstSlot + op.max_detections});
}

Results Check(const GatherBoxes& op, Inputs inputs, Wanted wanted) {
  const Detect& detect = op.detect;
  RETURN_IF_ERROR(CheckCount(inputs, GatherBoxes::kHead + 1));
  RETURN_IF_ERROR(CheckRange("max_detections", detect.max_detections, 1, Detect::kMaxDetections));
  const TensorType& head = inputs[GatherBoxes::kHead];
  RETURN_IF_ERROR(CheckHead(detect, inputs[0], head));
  RETURN_IF_ERROR(CheckCandidates(inputs, detect.Slots(head.dim(1))));
  const TensorType& chosen = inputs[GatherBoxes::kChosen];
  RETURN_IF_ERROR(CheckDType("the chosen slots", chosen.dtype(), {DType::kInt32}));
  RETURN_IF_ERROR(CheckShape("the chosen slots", chosen,
                             {head.dim(0), SelectBoxes::kFirstSlot + detect.max_detections}));
  return FixedResult(DType::kFloat32, wanted,
                     {head.dim(0), 1 + detect.max_detections, detect.columns()});
}

std::string Describe(const DecodeBoxes& op) {
  const int classes = op.detect.classes;
  return absl::StrCat("decode boxes of ", classes, classes == 1 ? " class" : " classes");
}
std::string Describe(const SelectBoxes& op) {
  return op.suppress ? "select boxes nms" : "select boxes";
}
std::string Describe(const GatherBoxes&) { return "gather boxes"; }

void AppendFields(const SelectBoxes& op, std::string& key) {
  const auto& [suppress, class_agnostic, max_candidates, max_detections] = op;
  AppendToKey(key, suppress, class_agnostic, max_candidates, max_detections);
}

template <class Primitive>
void AppendFields(const Primitive& op, std::string& key) {
  const auto& [detect] = op;
  const auto& [boxes, bins, grid_count, grids, objectness_at, scores_at, class_at, keypoints_at,
               classes, keypoints, keypoint_values, classes_per_anchor, root_score, suppress,
               class_agnostic, clip, clip_keypoints, max_candidates, max_detections] = detect;
  AppendToKey(key, boxes, bins, grid_count, grids, objectness_at, scores_at, class_at, keypoints_at,
              classes, keypoints, keypoint_values, classes_per_anchor, root_score, suppress,
              class_agnostic, clip, clip_keypoints, max_candidates, max_detections);
}

template <class Primitive, int kInputs>
Traits Declare(const Primitive&) {
  Traits::Inputs inputs(kInputs, {InputRole::kValues});
  // ONNX's NonMaxSuppression gives it boxes that are not DecodeBoxes'.
  if (std::is_same_v<Primitive, SelectBoxes>) inputs[SelectBoxes::kBoxes].role = InputRole::kExact;
  return {Batching::kImages, ResultRange::kMayGrow, Arrangement::kRows, std::move(inputs)};
}

template <class Primitive>
int64_t OneForEachValue(const Primitive&, Inputs inputs) {
  return inputs[1].elements();
}

template <class Primitive, int kInputs>
constexpr Rules<Primitive> kRules = {.check = Check,
                                     .traits = Declare<Primitive, kInputs>,
                                     .operations = OneForEachValue<Primitive>,
                                     .describe = Describe,
                                     .append_key = AppendFields,
                                     .shift_axes = NoAxisFields<Primitive>};

}  // namespace

const Rules<DecodeBoxes>& RulesOf(const DecodeBoxes&) { return kRules<DecodeBoxes, 2>; }
const Rules<SelectBoxes>& RulesOf(const SelectBoxes&) {
  return kRules<SelectBoxes, SelectBoxes::kClasses + 1>;
}
const Rules<GatherBoxes>& RulesOf(const GatherBoxes&) {
  return kRules<GatherBoxes, GatherBoxes::kHead + 1>;
}

}  // namespace convlane
