#include "server/operations/fields.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <utility>

#include "absl/status/status_macros.h"
#include "proto/data_types.h"

namespace convlane::operations {

absl::Status CheckEnum(std::string_view field, int value, int count) {
  if (value >= 0 && value < count) return absl::OkStatus();
  return Invalid(field, " is ", value, "; expected 0 to ", count - 1);
}

absl::StatusOr<DType> ReadDType(std::string_view field, v1::DataType dtype) {
  if (const std::optional<DType> known = v1::DTypeOf(dtype)) return *known;
  return Invalid(field, " is ", dtype == 0 ? "missing" : absl::StrCat(static_cast<int>(dtype)),
                 "; expected FP32, FP16, UINT8 or UINT16");
}

absl::StatusOr<TensorType> ReadType(std::string_view field, const v1::Tensor& tensor) {
  if (tensor.shape().empty()) return Invalid(field, ".shape is missing");
  ASSIGN_OR_RETURN(const DType dtype, ReadDType(absl::StrCat(field, ".dtype"), tensor.dtype()));
  auto type = TensorType::Make(dtype, Dims(tensor.shape().begin(), tensor.shape().end()));
  RETURN_IF_ERROR(About(absl::StrCat(field, ".shape"), type.status()));
  if (type->elements() == 0) {
    return Invalid(field, ".shape is ", ToString(type->shape()), "; each size must be at least 1");
  }
  return type;
}

absl::StatusOr<Tensor> ReadConstant(std::string_view field, const v1::Tensor& tensor) {
  ASSIGN_OR_RETURN(TensorType type, ReadType(field, tensor));
  if (!IsFloat(type.dtype())) {
    return Invalid(field, ".dtype is ", ToString(type.dtype()), "; expected FP32 or FP16");
  }
  if (tensor.row_stride_bytes() != 0) {
    return Invalid(field, ".row_stride_bytes is ", tensor.row_stride_bytes(),
                   "; only the input's rows may be padded");
  }
  if (tensor.data().size() != type.bytes()) {
    return Invalid(field, ".data has ", tensor.data().size(), " bytes; ", ToString(type), " needs ",
                   type.bytes());
  }
  return Tensor::FromBytes(std::move(type), std::as_bytes(std::span(tensor.data())));
}

absl::StatusOr<Dims> ReadList(std::string_view field, std::span<const int64_t> values, int count,
                              int64_t otherwise) {
  if (values.size() <= 1) return Dims(count, values.empty() ? otherwise : values.front());
  if (values.size() == count) return Dims(values.begin(), values.end());
  return Invalid(field, " has ", values.size(), " values; expected ", count, ", or one for all");
}

absl::StatusOr<AutoPad> ReadAutoPad(v1::AutoPad auto_pad) {
  constexpr std::array kModes = {AutoPad::kNotSet, AutoPad::kSameUpper, AutoPad::kSameLower,
                                 AutoPad::kValid};
  RETURN_IF_ERROR(CheckEnum("auto_pad", auto_pad, kModes.size()));
  return kModes[auto_pad];
}

absl::StatusOr<Activation> ReadActivation(const v1::Activation& activation) {
  using enum Activation::Kind;
  constexpr std::array kKinds = {kNone, kRelu, kClip, kLeakyRelu, kSigmoid, kSilu, kHardSwish};
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  constexpr float kDefaultSlope = 0.01F;

  RETURN_IF_ERROR(CheckEnum("activation.kind", activation.kind(), kKinds.size()));
  Activation result{.kind = kKinds[activation.kind()]};
  if (result.kind == kClip) {
    result.alpha = activation.has_min() ? activation.min() : -kInfinity;
    result.beta = activation.has_max() ? activation.max() : kInfinity;
    if (!(result.alpha <= result.beta)) {
      return Invalid("activation.min is ", result.alpha, " and max is ", result.beta,
                     "; expected min <= max");
    }
  } else if (activation.has_min() || activation.has_max()) {
    return Invalid("activation.min or max is set; only a clip has bounds");
  }
  if (result.kind == kLeakyRelu) {
    result.alpha = activation.has_slope() ? activation.slope() : kDefaultSlope;
    if (!std::isfinite(result.alpha)) {
      return Invalid("activation.slope is ", result.alpha, "; expected a finite number");
    }
  } else if (activation.has_slope()) {
    return Invalid("activation.slope is set; only a leaky ReLU has one");
  }
  return result;
}

}  // namespace convlane::operations
