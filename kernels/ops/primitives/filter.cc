#include "kernels/ops/primitives/filter.h"

#include <array>

#include "absl/status/status_macros.h"
#include "kernels/ops/checks.h"
#include "kernels/ops/describe.h"
#include "kernels/ops/errors.h"
#include "kernels/ops/key.h"
#include "kernels/ops/rules.h"

namespace convlane {
namespace {

Results Check(const Filter&, Inputs inputs, Wanted wanted) {
  RETURN_IF_ERROR(CheckCount(inputs, 2));
  const TensorType& x = inputs[0];
  const TensorType& taps = inputs[1];
  RETURN_IF_ERROR(CheckRank("the input", x, 4));
  RETURN_IF_ERROR(CheckDType("the input", x.dtype(), kPixels));
  RETURN_IF_ERROR(CheckRank("the taps", taps, 3));
  RETURN_IF_ERROR(CheckDType("the taps", taps.dtype(), {DType::kFloat32}));
  if (taps.dim(0) != 1 && taps.dim(0) != x.dim(1)) {
    return Invalid("there are ", taps.dim(0), " sets of taps; the input has ", x.dim(1),
                   " channels, so there must be one set for all or one for each");
  }
  if (taps.dim(1) > Filter::kMaxTaps || taps.dim(2) > Filter::kMaxTaps) {
    return Invalid("the taps are ", taps.dim(1), "x", taps.dim(2), "; the limit is ",
                   Filter::kMaxTaps, " on each axis");
  }
  return Result(wanted.value_or(IsFloat(x.dtype()) ? x.dtype() : DType::kFloat32), kPixels,
                x.shape());
}

Traits Declare(const Filter&) {
  return {Batching::kImages,
          ResultRange::kMayGrow,
          Arrangement::kLikeImage,
          {{InputRole::kValues}, {InputRole::kWeights}}};
}

int64_t Count(const Filter&, Inputs inputs) {
  return Times(inputs[0].elements(), 2 * inputs[1].dim(1) * inputs[1].dim(2));
}

std::string Describe(const Filter& filter) {
  return NameOf(filter.border, std::array{"filter", "filter replicate", "filter reflect"});
}

void AppendFields(const Filter& op, std::string& key) {
  const auto& [border] = op;
  AppendToKey(key, border);
}

}  // namespace

const Rules<Filter>& RulesOf(const Filter&) {
  static constexpr Rules<Filter> kRules = {.check = Check,
                                           .traits = Declare,
                                           .operations = Count,
                                           .describe = Describe,
                                           .append_key = AppendFields,
                                           .shift_axes = NoAxisFields<Filter>};
  return kRules;
}

}  // namespace convlane
