#include "kernels/ops/primitives/gather.h"

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "kernels/ops/checks.h"
#include "kernels/ops/key.h"
#include "kernels/ops/primitives/eight_bits.h"
#include "kernels/ops/rules.h"

namespace convlane {
namespace {

Results CheckLookup(const TensorType& codes, const TensorType& table, Wanted wanted) {
  RETURN_IF_ERROR(CheckDType("the codes", codes.dtype(), {DType::kUint8}));
  RETURN_IF_ERROR(CheckDType("the table", table.dtype(), {DType::kUint8}));
  RETURN_IF_ERROR(CheckShape("the table", table, {kCodeCount}));
  return FixedResult(DType::kUint8, wanted, codes.shape());
}

Results Check(const Gather& gather, Inputs inputs, Wanted wanted) {
  RETURN_IF_ERROR(CheckCount(inputs, 2));
  if (IsLookup(gather)) return CheckLookup(inputs[0], inputs[1], wanted);
  const TensorType& x = inputs[0];
  const TensorType& indices = inputs[1];
  RETURN_IF_ERROR(CheckAxis(gather.axis, x));
  RETURN_IF_ERROR(CheckDType("the indices", indices.dtype(), {DType::kInt32, DType::kInt64}));
  RETURN_IF_ERROR(CheckRank("the indices", indices, x.rank()));
  Dims shape = x.shape();
  shape[gather.axis] = indices.dim(gather.axis);
  RETURN_IF_ERROR(CheckShape("the indices", indices, shape));
  return FixedResult(x.dtype(), wanted, shape);
}

Traits Declare(const Gather& op) {
  if (IsLookup(op)) {
    return {Batching::kEqualShapes,
            ResultRange::kSameType,
            Arrangement::kLikeFirstInput,
            {{InputRole::kValues}, {InputRole::kTable}}};
  }
  return {Batching::kEqualShapes, ResultRange::kSameType, Arrangement::kLikeFirstInput,
          Traits::Inputs(2, {InputRole::kValues, {op.axis}})};
}

std::string Describe(const Gather& gather) {
  return IsLookup(gather) ? "lookup" : absl::StrCat("gather axis ", gather.axis);
}

void AppendFields(const Gather& op, std::string& key) {
  const auto& [axis] = op;
  AppendToKey(key, axis);
}

void ShiftAxes(Gather& op) { op.axis += IsLookup(op) ? 0 : 1; }

}  // namespace

const Rules<Gather>& RulesOf(const Gather&) {
  static constexpr Rules<Gather> kRules = {.check = Check,
                                           .traits = Declare,
                                           .operations = NoArithmetic<Gather>,
                                           .describe = Describe,
                                           .append_key = AppendFields,
                                           .shift_axes = ShiftAxes};
  return kRules;
}

}  // namespace convlane
