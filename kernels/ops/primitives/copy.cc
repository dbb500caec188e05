#include "kernels/ops/primitives/copy.h"

#include "absl/status/status_macros.h"
#include "kernels/ops/checks.h"
#include "kernels/ops/key.h"
#include "kernels/ops/rules.h"

namespace convlane {
namespace {

Results Check(const Copy&, Inputs inputs, Wanted wanted) {
  RETURN_IF_ERROR(CheckCount(inputs, 1));
  return std::vector{inputs[0].WithDType(wanted.value_or(inputs[0].dtype()))};
}

Traits Declare(const Copy&) {
  return {Batching::kEqualShapes,
          ResultRange::kMayGrow,
          Arrangement::kLikeFirstInput,
          {{InputRole::kValues}}};
}

std::string Describe(const Copy&) { return "copy"; }

void AppendFields(const Copy& op, std::string& key) {
  const auto& [rounding] = op;
  AppendToKey(key, rounding);
}

}  // namespace

const Rules<Copy>& RulesOf(const Copy&) {
  static constexpr Rules<Copy> kRules = {.check = Check,
                                         .traits = Declare,
                                         .operations = NoArithmetic<Copy>,
                                         .describe = Describe,
                                         .append_key = AppendFields,
                                         .shift_axes = NoAxisFields<Copy>};
  return kRules;
}

}  // namespace convlane
