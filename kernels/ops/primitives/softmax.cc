#include "kernels/ops/primitives/softmax.h"

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "kernels/ops/checks.h"
#include "kernels/ops/key.h"
#include "kernels/ops/rules.h"

namespace convlane {
namespace {

Results Check(const Softmax& softmax, Inputs inputs, Wanted wanted) {
  RETURN_IF_ERROR(CheckCount(inputs, 1));
  RETURN_IF_ERROR(CheckAxis(softmax.axis, inputs[0]));
  return FloatResult(inputs, wanted, inputs[0].shape());
}

Traits Declare(const Softmax& op) {
  return {Batching::kEqualShapes,
          ResultRange::kMayGrow,
          Arrangement::kLikeFirstInput,
          {{InputRole::kValues, {op.axis}}}};
}

std::string Describe(const Softmax& softmax) {
  return absl::StrCat(softmax.log ? "log-softmax" : "softmax", " axis ", softmax.axis);
}

void AppendFields(const Softmax& op, std::string& key) {
  const auto& [axis, log] = op;
  AppendToKey(key, axis, log);
}

void ShiftAxes(Softmax& op) { ++op.axis; }

}  // namespace

const Rules<Softmax>& RulesOf(const Softmax&) {
  static constexpr Rules<Softmax> kRules = {.check = Check,
                                            .traits = Declare,
                                            .operations = OneForEachElement<Softmax>,
                                            .describe = Describe,
                                            .append_key = AppendFields,
                                            .shift_axes = ShiftAxes};
  return kRules;
}

}  // namespace convlane
