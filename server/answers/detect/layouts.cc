#include "server/answers/detect/layouts.h"

#include <cmath>
#include <span>

#include "absl/status/status_macros.h"
#include "absl/strings/str_join.h"
#include "kernels/ops/arithmetic.h"
#include "kernels/ops/vision/detect_formulas.h"
#include "text/quoted.h"

namespace convlane::models {
namespace {

int CellCount(const Detect& op) {
  int cells = 0;
  for (const Detect::Grid& grid : op.grids) cells += grid.rows * grid.columns;
  return cells;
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

}  // namespace

// Values that are not finite say nothing of the layout: they fail frames, not the model.
absl::Status CheckScores(const HeadValues& head, const Detect& op) {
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

Detect::Grid GridOf(int stride, const PrepareFrame& input) {
  return {stride, CeilDiv(input.height, stride), CeilDiv(input.width, stride)};
}

absl::Status FitGrids(const settings::Detect& spec, const PrepareFrame& input, int64_t anchors,
                      Detect& op) {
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

}  // namespace convlane::models
