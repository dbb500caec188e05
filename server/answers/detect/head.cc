#include "server/answers/detect/head.h"

#include <algorithm>

#include "absl/status/status_macros.h"
#include "server/answers/detect/layouts.h"
#include "text/quoted.h"

namespace convlane::models {
namespace {

using Spec = settings::Detect;

absl::Status ReadLayout(const Settings& settings, const Trial& trial, DetectorHead& head) {
  const Spec& spec = settings.values.detect();
  auto* read = ReadYoloHead;
  if (spec.head() == Spec::YUNET) read = ReadYunetHead;
  if (spec.head() == Spec::NANODET) read = ReadNanodetHead;
  if (spec.head() == Spec::SCRFD) read = ReadScrfdHead;
  if (spec.head() == Spec::DETR) read = ReadDetrHead;
  if (spec.head() == Spec::RTDETR) read = ReadRtdetrHead;
  if (read != ReadYoloHead && (spec.masks() || spec.oriented())) {
    return Invalid("such a head has neither masks nor oriented boxes");
  }
  return read(settings, trial, head);
}

}  // namespace

Detect DetectorHead::OpFor(const PrepareFrame& input) const {
  Detect sized = op;
  for (int i = 0; i < op.grid_count; ++i) sized.grids[i] = GridOf(op.grids[i].stride, input);
  return sized;
}

absl::StatusOr<DetectorHead> ReadDetectorHead(const Settings& settings, const Trial& trial) {
  const Spec& spec = settings.values.detect();
  if (spec.head() == Spec::HEAD_UNSPECIFIED) {
    return Invalid("detect needs a head, or a preset that has one; for text, write detect_text");
  }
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
