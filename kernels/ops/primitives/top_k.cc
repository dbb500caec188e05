#include "kernels/ops/primitives/top_k.h"

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "kernels/ops/checks.h"
#include "kernels/ops/errors.h"
#include "kernels/ops/key.h"
#include "kernels/ops/rules.h"

namespace convlane {
namespace {

Results Check(const TopK& top, Inputs inputs, Wanted wanted) {
  RETURN_IF_ERROR(CheckCount(inputs, 1));
  RETURN_IF_ERROR(CheckAxis(top.axis, inputs[0]));
  Dims shape = inputs[0].shape();
  if (top.k < 1 || top.k > shape[top.axis]) {
    return Invalid("k is ", top.k, "; it must be from 1 to the axis's size, ", shape[top.axis]);
  }
  shape[top.axis] = top.k;
  ASSIGN_OR_RETURN(std::vector<TensorType> types, FixedResult(inputs[0].dtype(), wanted, shape));
  types.push_back(types[0].WithDType(DType::kInt64));
  return types;
}

Traits Declare(const TopK& op) {
  return {Batching::kEqualShapes,
          ResultRange::kSameType,
          Arrangement::kLikeFirstInput,
          {{InputRole::kValues, {op.axis}}}};
}

std::string Describe(const TopK& top) {
  return absl::StrCat(top.largest ? "top " : "bottom ", top.k, " axis ", top.axis);
}

void AppendFields(const TopK& op, std::string& key) {
  const auto& [axis, k, largest] = op;
  AppendToKey(key, axis, k, largest);
}

void ShiftAxes(TopK& op) { ++op.axis; }

}  // namespace

const Rules<TopK>& RulesOf(const TopK&) {
  static constexpr Rules<TopK> kRules = {.check = Check,
                                         .traits = Declare,
                                         .operations = OneForEachElement<TopK>,
                                         .describe = Describe,
                                         .append_key = AppendFields,
                                         .shift_axes = ShiftAxes};
  return kRules;
}

}  // namespace convlane
