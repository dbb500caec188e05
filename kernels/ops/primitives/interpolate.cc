#include "kernels/ops/primitives/interpolate.h"

#include "absl/status/status_macros.h"
#include "kernels/ops/checks.h"
#include "kernels/ops/rules.h"

namespace convlane {
namespace {

Results Check(const Interpolate&, Inputs inputs, Wanted wanted) {
  RETURN_IF_ERROR(CheckCount(inputs, 5));
  RETURN_IF_ERROR(CheckRank("the input", inputs[0], 4));
  Dims shape = inputs[0].shape();
  for (int axis = 0; axis < 2; ++axis) {
    const TensorType& positions = inputs[1 + 2 * axis];
    const TensorType& weights = inputs[2 + 2 * axis];
    RETURN_IF_ERROR(CheckRank("the positions", positions, 1));
    RETURN_IF_ERROR(CheckDType("the positions", positions.dtype(), {DType::kInt32}));
    RETURN_IF_ERROR(CheckShape("the weights", weights, positions.shape()));
    RETURN_IF_ERROR(CheckDType("the weights", weights.dtype(), {DType::kFloat32}));
    shape[2 + axis] = positions.dim(0);
  }
  return FloatResult(inputs.first(1), wanted, shape);
}

Traits Declare(const Interpolate&) {
  const Traits::Input table = {InputRole::kTable};
  return {Batching::kImages,
          ResultRange::kNearInputs,
          Arrangement::kLikeFirstInput,
          {{InputRole::kValues}, table, table, table, table}};
}

int64_t Count(const Interpolate&, Inputs inputs) {
  constexpr int kThreeBlends = 9;
  return Times(kThreeBlends * inputs[0].dim(0) * inputs[0].dim(1),
               inputs[1].dim(0) * inputs[3].dim(0));
}

std::string Describe(const Interpolate&) { return "interpolate"; }

}  // namespace

const Rules<Interpolate>& RulesOf(const Interpolate&) {
  static constexpr Rules<Interpolate> kRules = {.check = Check,
                                                .traits = Declare,
                                                .operations = Count,
                                                .describe = Describe,
                                                .append_key = NoFields<Interpolate>,
                                                .shift_axes = NoAxisFields<Interpolate>};
  return kRules;
}

}  // namespace convlane
