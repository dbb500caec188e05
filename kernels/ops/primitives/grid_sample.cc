#include "kernels/ops/primitives/grid_sample.h"

#include <array>

#include "absl/status/status_macros.h"
#include "kernels/ops/checks.h"
#include "kernels/ops/describe.h"
#include "kernels/ops/errors.h"
#include "kernels/ops/key.h"
#include "kernels/ops/rules.h"

namespace convlane {
namespace {

Results Check(const GridSample&, Inputs inputs, Wanted wanted) {
  RETURN_IF_ERROR(CheckCount(inputs, 2));
  const TensorType& x = inputs[0];
  const TensorType& grid = inputs[1];
  const int axes = x.rank() - 2;
  RETURN_IF_ERROR(CheckRange("the number of spatial axes", axes, 1, GridSample::kMaxAxes));
  RETURN_IF_ERROR(CheckDType("the grid", grid.dtype(), {DType::kFloat32}));
  RETURN_IF_ERROR(CheckRank("the grid", grid, x.rank()));
  Dims shape = grid.shape();
  shape.front() = x.dim(0);
  shape.back() = axes;
  RETURN_IF_ERROR(CheckShape("the grid", grid, shape));
  shape.pop_back();
  shape.insert(shape.begin() + 1, x.dim(1));
  return FloatResult(inputs.first(1), wanted, shape);
}

Traits Declare(const GridSample&) {
  return {Batching::kImages,
          ResultRange::kNearInputs,
          Arrangement::kLikeFirstInput,
          {{InputRole::kValues}, {InputRole::kExact}}};
}

int64_t Count(const GridSample& op, Inputs inputs) {
  const int64_t axes = inputs[1].shape().back();
  int64_t count = Times(inputs[1].elements() / axes, 2 * inputs[0].dim(1));
  for (int axis = 0; axis < axes; ++axis) count = Times(count, op.taps());
  return count;
}

std::string Describe(const GridSample& op) {
  return NameOf(op.mode, std::array{"nearest", "linear", "cubic"}) + " grid sample";
}

void AppendFields(const GridSample& op, std::string& key) {
  const auto& [mode, padding, align_corners] = op;
  AppendToKey(key, mode, padding, align_corners);
}

}  // namespace

const Rules<GridSample>& RulesOf(const GridSample&) {
  static constexpr Rules<GridSample> kRules = {.check = Check,
                                               .traits = Declare,
                                               .operations = Count,
                                               .describe = Describe,
                                               .append_key = AppendFields,
                                               .shift_axes = NoAxisFields<GridSample>};
  return kRules;
}

}  // namespace convlane
