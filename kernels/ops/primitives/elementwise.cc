#include "kernels/ops/primitives/elementwise.h"

#include <algorithm>
#include <array>

#include "absl/status/status_macros.h"
#include "kernels/ops/checks.h"
#include "kernels/ops/describe.h"
#include "kernels/ops/errors.h"
#include "kernels/ops/key.h"
#include "kernels/ops/rules.h"

namespace convlane {
namespace {

Results Check(const Elementwise& op, Inputs inputs, Wanted wanted) {
  using enum Function;
  RETURN_IF_ERROR(CheckCount(inputs, InputCount(op.function)));
  RETURN_IF_ERROR(CheckActivation(op.activation));
  RETURN_IF_ERROR(CheckOneShape(inputs));
  // The form on codes, which eight_bits.h describes.
  const bool reads_codes = inputs[0].dtype() == DType::kUint8;
  if (op.function == kMulAdd && IsFloat(inputs[1].dtype()) &&
      (reads_codes || wanted == DType::kUint8)) {
    RETURN_IF_ERROR(
        FloatResult(inputs.subspan(reads_codes ? 1 : 0), {}, inputs[0].shape()).status());
    return Result(wanted.value_or(DType::kFloat32), {DType::kFloat32, DType::kUint8},
                  inputs[0].shape());
  }
  if (op.function == kWhere) {
    RETURN_IF_ERROR(CheckDType("the condition", inputs[0].dtype(), {DType::kBool}));
    inputs = inputs.subspan(1);
  }
  const DType dtype = inputs[0].dtype();
  for (const TensorType& input : inputs) {
    if (IsFloat(dtype) ? IsFloat(input.dtype()) : input.dtype() == dtype) continue;
    return Invalid("the inputs are ", ToString(dtype), " and ", ToString(input.dtype()),
                   "; they must be of one type");
  }
  if (op.function == kNot || (op.function >= kAnd && op.function <= kXor)) {
    RETURN_IF_ERROR(CheckDType("the input", dtype, {DType::kBool}));
  }
  if ((op.function >= kSqrt && op.function <= kMish) || op.function == kElu) {
    RETURN_IF_ERROR(CheckDType("the input", dtype, kFloats));
  }
  const bool compares = op.function >= kEqual && op.function <= kLessOrEqual;
  if (IsFloat(dtype) && !compares) return FloatResult(inputs, wanted, inputs[0].shape());
  const DType result = compares ? DType::kBool : dtype;
  if (op.activation.kind != Activation::Kind::kNone) {
    RETURN_IF_ERROR(CheckDType("an activation's input", result, kFloats));
  }
  return FixedResult(result, wanted, inputs[0].shape());
}

Traits Declare(const Elementwise& op) {
  using enum Function;
  constexpr std::array kTame = {kIdentity, kAbs, kNeg,    kErf, kSoftplus, kMish,  kAdd,
                                kSub,      kMul, kMulAdd, kMax, kMin,      kPrelu, kElu};
  return {
      Batching::kBroadcast,
      std::ranges::count(kTame, op.function) > 0 ? ResultRange::kNearInputs : ResultRange::kMayGrow,
      Arrangement::kLikeLargestInput,
      Traits::Inputs(InputCount(op.function), {InputRole::kValues})};
}

std::string Describe(const Elementwise& op) {
  constexpr std::array kNames = {
      "identity", "abs", "neg", "sign", "floor", "ceil",     "round",         "sqrt",  "reciprocal",
      "exp",      "log", "erf", "sin",  "cos",   "softplus", "mish",          "not",   "add",
      "sub",      "mul", "div", "mod",  "fmod",  "pow",      "max",           "min",   "prelu",
      "elu",      "and", "or",  "xor",  "equal", "less",     "less-or-equal", "where", "mul-add"};
  static_assert(kNames.size() == static_cast<int>(Function::kMulAdd) + 1);
  const std::string activation = Suffix(op.activation);
  if (op.function == Function::kIdentity && !activation.empty()) return activation.substr(1);
  return NameOf(op.function, kNames) + activation;
}

void AppendFields(const Elementwise& op, std::string& key) {
  const auto& [function, activation] = op;
  AppendToKey(key, function, activation.kind, activation.alpha, activation.beta);
}

}  // namespace

const Rules<Elementwise>& RulesOf(const Elementwise&) {
  static constexpr Rules<Elementwise> kRules = {.check = Check,
                                                .traits = Declare,
                                                .operations = OneForEachElement<Elementwise>,
                                                .describe = Describe,
                                                .append_key = AppendFields,
                                                .shift_axes = NoAxisFields<Elementwise>};
  return kRules;
}

}  // namespace convlane
