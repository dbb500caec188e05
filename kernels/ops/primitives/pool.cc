#include "kernels/ops/primitives/pool.h"

#include <array>

#include "absl/status/status_macros.h"
#include "kernels/ops/checks.h"
#include "kernels/ops/describe.h"
#include "kernels/ops/key.h"
#include "kernels/ops/rules.h"

namespace convlane {
namespace {

Results Check(const Pool& pool, Inputs inputs, Wanted wanted) {
  RETURN_IF_ERROR(CheckCount(inputs, 1));
  const bool picks = pool.kind == Pool::Kind::kMax || pool.kind == Pool::Kind::kMin;
  RETURN_IF_ERROR(CheckDType("the input", inputs[0].dtype(), picks ? kPixels : kFloats));
  ASSIGN_OR_RETURN(const Dims shape, WindowedShape(inputs[0], pool.windows));
  return FixedResult(inputs[0].dtype(), wanted, shape);
}

Traits Declare(const Pool&) {
  return {
      Batching::kImages, ResultRange::kSameType, Arrangement::kLikeImage, {{InputRole::kValues}}};
}

int64_t Count(const Pool& pool, Inputs inputs) {
  return Times(Times(inputs[0].dim(0) * inputs[0].dim(1), Volume(pool.windows, &Window::out)),
               Volume(pool.windows, &Window::taps));
}

std::string Describe(const Pool& pool) {
  return NameOf(pool.kind, std::array{"max", "min", "average", "padded average"}) + " pool " +
         DescribeWindows(pool.windows);
}

void AppendFields(const Pool& op, std::string& key) {
  const auto& [kind, windows] = op;
  AppendToKey(key, kind, windows);
}

}  // namespace

const Rules<Pool>& RulesOf(const Pool&) {
  static constexpr Rules<Pool> kRules = {.check = Check,
                                         .traits = Declare,
                                         .operations = Count,
                                         .describe = Describe,
                                         .append_key = AppendFields,
                                         .shift_axes = NoAxisFields<Pool>};
  return kRules;
}

}  // namespace convlane
