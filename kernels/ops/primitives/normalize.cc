#include "kernels/ops/primitives/normalize.h"

#include <cmath>

#include "absl/status/status_macros.h"
#include "kernels/ops/checks.h"
#include "kernels/ops/errors.h"
#include "kernels/ops/key.h"
#include "kernels/ops/rules.h"

namespace convlane {
namespace {

Results Check(const Normalize& normalize, Inputs inputs, Wanted wanted) {
  RETURN_IF_ERROR(CheckCount(inputs, 3));
  RETURN_IF_ERROR(CheckOneShape(inputs));
  RETURN_IF_ERROR(CheckAxes(normalize.axes, inputs[0]));
  if (std::isnan(normalize.epsilon) || normalize.epsilon < 0) {
    return Invalid("epsilon is ", normalize.epsilon, "; it must be at least 0");
  }
  return FloatResult(inputs, wanted, inputs[0].shape());
}

Traits Declare(const Normalize& op) {
  return {Batching::kBroadcastToFirst, ResultRange::kMayGrow, Arrangement::kLikeFirstInput,
          Traits::Inputs(3, {InputRole::kValues, AxisSet(op.axes)})};
}

std::string Describe(const Normalize& normalize) {
  return "normalize over " + ToString(normalize.axes);
}

void AppendFields(const Normalize& op, std::string& key) {
  const auto& [axes, epsilon] = op;
  AppendToKey(key, axes, epsilon);
}

void ShiftAxes(Normalize& op) {
  for (int64_t& axis : op.axes) ++axis;
}

}  // namespace

const Rules<Normalize>& RulesOf(const Normalize&) {
  static constexpr Rules<Normalize> kRules = {.check = Check,
                                              .traits = Declare,
                                              .operations = OneForEachElement<Normalize>,
                                              .describe = Describe,
                                              .append_key = AppendFields,
                                              .shift_axes = ShiftAxes};
  return kRules;
}

}  // namespace convlane
