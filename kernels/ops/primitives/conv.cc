#include "kernels/ops/primitives/conv.h"

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "kernels/ops/checks.h"
#include "kernels/ops/describe.h"
#include "kernels/ops/errors.h"
#include "kernels/ops/key.h"
#include "kernels/ops/primitives/eight_bits.h"
#include "kernels/ops/rules.h"

namespace convlane {
namespace {

absl::Status CheckGroups(int64_t groups, int64_t channels, const TensorType& weights) {
  if (groups < 1) return Invalid("groups is ", groups, "; it must be at least 1");
  if (channels % groups != 0) {
    return Invalid("groups is ", groups, "; it must divide the input's ", channels, " channels");
  }
  if (weights.dim(0) % groups != 0) {
    return Invalid("groups is ", groups, "; it must divide the weights' ", weights.dim(0),
                   " output channels");
  }
  if (weights.dim(1) != channels / groups) {
    return Invalid("the input has ", channels, " channels; the weights ", ToString(weights.shape()),
                   " with groups ", groups, " take ", weights.dim(1) * groups);
  }
  return absl::OkStatus();
}

absl::Status CheckIntegerInputs(const Conv& conv, Inputs inputs) {
  const IntegerConvInputs places(conv);
  RETURN_IF_ERROR(CheckRange("the number of spatial axes", std::ssize(conv.windows), 1, 3));
  for (int i = places.scales; i < std::ssize(inputs); ++i) {
    const DType dtype = i < places.result_zero ? DType::kFloat32 : DType::kInt32;
    const int64_t count = i == places.scales ? inputs[Conv::kWeights].dim(0) : 1;
    RETURN_IF_ERROR(CheckDType("a scale or a zero point", inputs[i].dtype(), {dtype}));
    RETURN_IF_ERROR(CheckShape("a scale or a zero point", inputs[i], {count}));
  }
  return absl::OkStatus();
}

Results Check(const Conv& conv, Inputs inputs, Wanted wanted) {
  const bool has_residual = conv.residual != Conv::Residual::kNone;
  const int x_zero = IntegerConvInputs(conv).x_zero;
  const bool on_codes = (std::ssize(inputs) == x_zero || std::ssize(inputs) == x_zero + 1) &&
                        inputs[Conv::kX].dtype() == DType::kUint8;
  if (!on_codes) {
    RETURN_IF_ERROR(CheckCount(inputs, has_residual ? 4 : 3));
  }
  RETURN_IF_ERROR(CheckActivation(conv.activation));
  RETURN_IF_ERROR(CheckRange("weight_exponent", conv.weight_exponent, -Conv::kMaxWeightExponent,
                             Conv::kMaxWeightExponent));
  const TensorType& x = inputs[Conv::kX];
  const TensorType& weights = inputs[Conv::kWeights];
  ASSIGN_OR_RETURN(Dims shape, WindowedShape(x, conv.windows));
  RETURN_IF_ERROR(CheckDType("the weights", weights.dtype(), {DType::kFloat32}));
  RETURN_IF_ERROR(CheckRank("the weights", weights, x.rank()));
  RETURN_IF_ERROR(CheckGroups(conv.groups, x.dim(1), weights));
  Dims weights_shape = {weights.dim(0), weights.dim(1)};
  for (const Window& window : conv.windows) weights_shape.push_back(window.taps());
  RETURN_IF_ERROR(CheckShape("the weights", weights, weights_shape));
  RETURN_IF_ERROR(CheckDType("the bias", inputs[Conv::kBias].dtype(), {DType::kFloat32}));
  RETURN_IF_ERROR(CheckShape("the bias", inputs[Conv::kBias], {weights.dim(0)}));
  shape[1] = weights.dim(0);
  std::vector<TensorType> values = {on_codes ? x.WithDType(DType::kFloat32) : x};
  if (has_residual) {
    RETURN_IF_ERROR(CheckShape("the residual", inputs[Conv::kResidual], shape));
    values.push_back(inputs[Conv::kResidual]);
  }
  if (!on_codes) return FloatResult(values, wanted, shape);
  RETURN_IF_ERROR(CheckIntegerInputs(conv, inputs));
  RETURN_IF_ERROR(CheckDType("the residual", values.back().dtype(), {DType::kFloat32}));
  return Result(wanted.value_or(DType::kFloat32), {DType::kFloat32, DType::kUint8}, shape);
}

Traits Declare(const Conv& conv) {
  Traits::Inputs inputs = {{InputRole::kPixels}, {InputRole::kWeights}, {InputRole::kWeights}};
  if (conv.residual != Conv::Residual::kNone) inputs.push_back({InputRole::kPixels});
  inputs.resize(IntegerConvInputs(conv).x_zero + 1, {InputRole::kTable});
  return {Batching::kImages, ResultRange::kProduct, Arrangement::kPixels, std::move(inputs)};
}

int64_t Count(const Conv& conv, Inputs inputs) {
  const int64_t pixels = Times(inputs[Conv::kX].dim(0), Volume(conv.windows, &Window::out));
  return Times(pixels, 2 * inputs[Conv::kWeights].elements());
}

std::string Describe(const Conv& conv) {
  return absl::StrCat("conv ", DescribeWindows(conv.windows),
                      conv.groups > 1 ? absl::StrCat(" groups ", conv.groups) : "",
                      conv.residual == Conv::Residual::kBeforeActivation ? " add" : "",
                      Suffix(conv.activation),
                      conv.residual == Conv::Residual::kAfterActivation ? " add" : "");
}

void AppendFields(const Conv& op, std::string& key) {
  const auto& [windows, groups, activation, residual, weight_exponent] = op;
  AppendToKey(key, windows, groups, activation.kind, activation.alpha, activation.beta, residual,
              weight_exponent);
}

}  // namespace

const Rules<Conv>& RulesOf(const Conv&) {
  static constexpr Rules<Conv> kRules = {.check = Check,
                                         .traits = Declare,
                                         .operations = Count,
                                         .describe = Describe,
                                         .append_key = AppendFields,
                                         .shift_axes = NoAxisFields<Conv>};
  return kRules;
}

}  // namespace convlane
