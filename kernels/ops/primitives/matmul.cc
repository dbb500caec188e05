#include "kernels/ops/primitives/matmul.h"

#include "absl/status/status_macros.h"
#include "kernels/ops/checks.h"
#include "kernels/ops/errors.h"
#include "kernels/ops/rules.h"

namespace convlane {
namespace {

Results Check(const MatMul&, Inputs inputs, Wanted wanted) {
  RETURN_IF_ERROR(CheckCount(inputs, 2));
  const TensorType& a = inputs[0];
  const TensorType& b = inputs[1];
  const int rank = a.rank();
  if (rank < 2) {
    return Invalid("the shape of the first matrix is ", ToString(a.shape()),
                   "; it must have at least 2 axes");
  }
  RETURN_IF_ERROR(CheckRank("the second matrix", b, rank));
  Dims shape = a.shape();
  shape[rank - 1] = b.dim(rank - 1);
  Dims b_shape = shape;
  b_shape[rank - 2] = a.dim(rank - 1);
  RETURN_IF_ERROR(CheckShape("the second matrix", b, b_shape));
  return FloatResult(inputs, wanted, shape);
}

Traits Declare(const MatMul&) {
  return {Batching::kBroadcastMatrices,
          ResultRange::kProduct,
          Arrangement::kMatrices,
          {{InputRole::kMatrix, {-1}}, {InputRole::kMatrix, {-2}}}};
}

int64_t Count(const MatMul&, Inputs inputs) {
  return Times(inputs[0].elements(), 2 * inputs[1].shape().back());
}

std::string Describe(const MatMul&) { return "matmul"; }

}  // namespace

const Rules<MatMul>& RulesOf(const MatMul&) {
  static constexpr Rules<MatMul> kRules = {.check = Check,
                                           .traits = Declare,
                                           .operations = Count,
                                           .describe = Describe,
                                           .append_key = NoFields<MatMul>,
                                           .shift_axes = NoAxisFields<MatMul>};
  return kRules;
}

}  // namespace convlane
