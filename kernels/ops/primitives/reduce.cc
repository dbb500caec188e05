#include "kernels/ops/primitives/reduce.h"

#include <array>

#include "absl/status/status_macros.h"
#include "kernels/ops/checks.h"
#include "kernels/ops/describe.h"
#include "kernels/ops/errors.h"
#include "kernels/ops/key.h"
#include "kernels/ops/rules.h"

namespace convlane {
namespace {

Results Check(const Reduce& reduce, Inputs inputs, Wanted wanted) {
  RETURN_IF_ERROR(CheckCount(inputs, 1));
  RETURN_IF_ERROR(CheckAxes(reduce.axes, inputs[0]));
  const bool finds =
      reduce.reduction == Reduction::kArgMax || reduce.reduction == Reduction::kArgMin;
  if (finds && reduce.axes.size() != 1) {
    return Invalid("axes are ", ToString(reduce.axes), "; ArgMax and ArgMin take one");
  }
  Dims shape = inputs[0].shape();
  for (const int64_t axis : reduce.axes) shape[axis] = 1;
  return FixedResult(finds ? DType::kInt64 : inputs[0].dtype(), wanted, shape);
}

Traits Declare(const Reduce& op) {
  return {Batching::kEqualShapes,
          ResultRange::kSameType,
          Arrangement::kLikeFirstInput,
          {{InputRole::kValues, AxisSet(op.axes)}}};
}

std::string Describe(const Reduce& reduce) {
  return NameOf(reduce.reduction,
                std::array{"sum", "mean", "product", "max", "min", "argmax", "argmin"}) +
         " over " + ToString(reduce.axes);
}

void AppendFields(const Reduce& op, std::string& key) {
  const auto& [reduction, axes] = op;
  AppendToKey(key, reduction, axes);
}

void ShiftAxes(Reduce& op) {
  for (int64_t& axis : op.axes) ++axis;
}

}  // namespace

const Rules<Reduce>& RulesOf(const Reduce&) {
  static constexpr Rules<Reduce> kRules = {.check = Check,
                                           .traits = Declare,
                                           .operations = OneForEachElement<Reduce>,
                                           .describe = Describe,
                                           .append_key = AppendFields,
                                           .shift_axes = ShiftAxes};
  return kRules;
}

}  // namespace convlane
