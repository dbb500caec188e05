#include "kernels/ops/primitives/attention.h"

#include <array>
#include <cmath>

#include "absl/status/status_macros.h"
#include "kernels/ops/checks.h"
#include "kernels/ops/describe.h"
#include "kernels/ops/errors.h"
#include "kernels/ops/key.h"
#include "kernels/ops/rules.h"

namespace convlane {
namespace {

absl::Status CheckHeadSize(std::string_view field, int64_t size) {
  if (Attention::TakesHeadSize(size)) return absl::OkStatus();
  return Invalid("the head size of ", field, " is ", size, "; it must be a multiple of ",
                 Attention::kHeadMultiple, " up to ", Attention::kMaxHeadSize);
}

absl::Status CheckBiases(Inputs biases, Dims scores) {
  int64_t keys = 1;
  const int64_t wanted_keys = scores.back();
  for (const TensorType& bias : biases) {
    RETURN_IF_ERROR(CheckDType("the bias", bias.dtype(), {DType::kFloat32}));
    RETURN_IF_ERROR(CheckRank("the bias", bias, static_cast<int>(scores.size())));
    scores.back() = bias.shape().back();
    RETURN_IF_ERROR(CheckShape("the bias", bias, scores));
    keys *= scores.back();
  }
  if (biases.empty() || keys == wanted_keys) return absl::OkStatus();
  return Invalid("the bias covers ", keys, " keys; there are ", wanted_keys);
}

Results Check(const Attention& op, Inputs inputs, Wanted wanted) {
  RETURN_IF_ERROR(CheckCount(inputs, Attention::kBias + static_cast<int>(op.bias)));
  if (!std::isnormal(op.scale) || op.scale < 0)
    return Invalid("the scale is ", op.scale, "; it must be above 0");
  const TensorType& queries = inputs[Attention::kQueries];
  const TensorType& keys = inputs[Attention::kKeys];
  const TensorType& values = inputs[Attention::kValues];
  const int rank = queries.rank();
  if (rank < 2) {
    return Invalid("the shape of the queries is ", ToString(queries.shape()),
                   "; it must have at least 2 axes");
  }
  RETURN_IF_ERROR(CheckRank("the keys", keys, rank));
  RETURN_IF_ERROR(CheckRank("the values", values, rank));
  const auto matrices = [&](int64_t rows, int64_t columns) {
    Dims shape = queries.shape();
    shape[rank - 2] = rows;
    shape[rank - 1] = columns;
    return shape;
  };
  const int64_t key_count = keys.dim(rank - 2);
  RETURN_IF_ERROR(CheckShape("the keys", keys, matrices(key_count, queries.dim(rank - 1))));
  RETURN_IF_ERROR(CheckShape("the values", values, matrices(key_count, values.dim(rank - 1))));
  RETURN_IF_ERROR(CheckHeadSize("the keys", keys.dim(rank - 1)));
  RETURN_IF_ERROR(CheckHeadSize("the values", values.dim(rank - 1)));
  RETURN_IF_ERROR(
      CheckBiases(inputs.subspan(Attention::kBias), matrices(queries.dim(rank - 2), key_count)));
  return FloatResult(inputs.first(Attention::kBias), wanted,
                     matrices(queries.dim(rank - 2), values.dim(rank - 1)));
}

Traits Declare(const Attention&) {
  const Traits::Input memory = {InputRole::kMatrix, {-2, -1}};
  const Traits::Input bias = {InputRole::kExact, {-1}};
  return {Batching::kBroadcastMatrices,
          ResultRange::kProduct,
          Arrangement::kRows,
          {{InputRole::kMatrix, {-1}}, memory, memory, bias, bias}};
}

int64_t Count(const Attention&, Inputs inputs) {
  const Dims& keys = inputs[Attention::kKeys].shape();
  const int64_t scores =
      Times(inputs[Attention::kQueries].elements() / keys.back(), keys.end()[-2]);
  return Times(scores, 2 * (keys.back() + inputs[Attention::kValues].shape().back()));
}

std::string Describe(const Attention& op) {
  return NameOf(op.bias,
                std::array{"attention", "attention with bias", "attention with grid bias"});
}

void AppendFields(const Attention& op, std::string& key) {
  const auto& [scale, bias] = op;
  AppendToKey(key, scale, bias);
}

}  // namespace

const Rules<Attention>& RulesOf(const Attention&) {
  static constexpr Rules<Attention> kRules = {.check = Check,
                                              .traits = Declare,
                                              .operations = Count,
                                              .describe = Describe,
                                              .append_key = AppendFields,
                                              .shift_axes = NoAxisFields<Attention>};
  return kRules;
}

}  // namespace convlane
