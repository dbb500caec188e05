#include "kernels/ops/vision/prepare_frame.h"

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "kernels/ops/errors.h"
#include "kernels/ops/key.h"
#include "kernels/ops/rules.h"
#include "kernels/ops/vision/frame_row.h"
#include "kernels/ops/vision/frame_table.h"

namespace convlane {
namespace {

Results Check(const PrepareFrame& op, Inputs inputs, Wanted result) {
  RETURN_IF_ERROR(CheckRange("the number of inputs", std::ssize(inputs), 1, 1));
  RETURN_IF_ERROR(CheckFrameTable(inputs[0], kFrameRowWords));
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

std::string Describe(const PrepareFrame& op) {
  return absl::StrCat("prepare frame ", op.width, "x", op.height);
}

void AppendFields(const PrepareFrame& op, std::string& key) {
  const auto& [height, width, colour, interpolation, pad_level, scale, bias] = op;
  AppendToKey(key, height, width, colour, interpolation, pad_level, scale, bias);
}

Traits Declare(const PrepareFrame&) {
  return {Batching::kImages,
          ResultRange::kMayGrow,
          Arrangement::kLikeFirstInput,
          {{InputRole::kValues}}};
}

constexpr Rules<PrepareFrame> kRules = {.check = Check,
                                        .traits = Declare,
                                        .operations = OneForEachElement<PrepareFrame>,
                                        .describe = Describe,
                                        .append_key = AppendFields,
                                        .shift_axes = NoAxisFields<PrepareFrame>};

}  // namespace

const Rules<PrepareFrame>& RulesOf(const PrepareFrame&) { return kRules; }

}  // namespace convlane
