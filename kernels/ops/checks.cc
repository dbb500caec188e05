#include "kernels/ops/checks.h"

#include <algorithm>
#include <cmath>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "kernels/ops/errors.h"

namespace convlane {

absl::Status CheckCount(Inputs inputs, int count) {
  if (std::ssize(inputs) == count) return absl::OkStatus();
  return Invalid("the operation has ", inputs.size(), " inputs; it takes ", count);
}

absl::Status CheckDType(std::string_view field, DType dtype, DTypes allowed) {
  if (std::ranges::count(allowed, dtype) > 0) return absl::OkStatus();
  std::string names;
  for (const DType& each : allowed) {
    if (!names.empty()) names += &each == std::prev(allowed.end()) ? " or " : ", ";
    names += ToString(each);
  }
  return Invalid("the type of ", field, " is ", ToString(dtype), "; it must be ", names);
}

absl::Status CheckShape(std::string_view field, const TensorType& type, const Dims& shape) {
  if (type.shape() == shape) return absl::OkStatus();
  return Invalid("the shape of ", field, " is ", ToString(type.shape()), "; it must be ",
                 ToString(shape));
}

absl::Status CheckRank(std::string_view field, const TensorType& type, int rank) {
  if (type.rank() == rank) return absl::OkStatus();
  return Invalid("the shape of ", field, " is ", ToString(type.shape()), "; it must have ", rank,
                 " axes");
}

absl::Status CheckAxis(int64_t axis, const TensorType& x) {
  if (axis >= 0 && axis < x.rank()) return absl::OkStatus();
  return Invalid("axis is ", axis, "; the input ", ToString(x.shape()), " has ", x.rank(), " axes");
}

absl::Status CheckAxes(const Dims& axes, const TensorType& x) {
  for (const int64_t axis : axes) RETURN_IF_ERROR(CheckAxis(axis, x));
  if (std::ranges::adjacent_find(axes, std::greater_equal<>()) == axes.end()) {
    return absl::OkStatus();
  }
  return Invalid("axes are ", ToString(axes), "; they must rise, with none repeated");
}

absl::Status CheckActivation(const Activation& activation) {
  if (!std::isnan(activation.alpha) && !std::isnan(activation.beta)) return absl::OkStatus();
  return Invalid("the activation's parameters are ", activation.alpha, " and ", activation.beta,
                 "; they must be numbers");
}

absl::Status CheckOneShape(Inputs inputs) {
  for (size_t i = 1; i < inputs.size(); ++i) {
    RETURN_IF_ERROR(CheckShape(absl::StrCat("input ", i), inputs[i], inputs[0].shape()));
  }
  return absl::OkStatus();
}

absl::StatusOr<Dims> WindowedShape(const TensorType& x, const Windows& windows) {
  const int axes = static_cast<int>(windows.size());
  if (axes < 1 || axes > kMaxSpatialAxes) {
    return Invalid("the kernel has ", axes, " spatial axes; it must have 1 to ", kMaxSpatialAxes);
  }
  RETURN_IF_ERROR(CheckRank("the input", x, axes + 2));
  Dims in = x.shape();
  Dims out = x.shape();
  for (int axis = 0; axis < axes; ++axis) {
    in[axis + 2] = windows[axis].in();
    out[axis + 2] = windows[axis].out();
  }
  RETURN_IF_ERROR(CheckShape("the input", x, in));
  return out;
}

Results Result(DType dtype, DTypes allowed, Dims shape) {
  RETURN_IF_ERROR(CheckDType("the result", dtype, allowed));
  const absl::StatusOr<TensorType> type = TensorType::Make(dtype, std::move(shape));
  if (!type.ok()) return Invalid("the result is too large: ", type.status().message());
  return std::vector{*type};
}

Results FixedResult(DType dtype, Wanted wanted, Dims shape) {
  return Result(wanted.value_or(dtype), {dtype}, std::move(shape));
}

Results FloatResult(Inputs inputs, Wanted wanted, Dims shape) {
  DType widest = DType::kFloat16;
  for (const TensorType& input : inputs) {
    RETURN_IF_ERROR(CheckDType("the input", input.dtype(), kFloats));
    if (input.dtype() == DType::kFloat32) widest = DType::kFloat32;
  }
  return Result(wanted.value_or(widest), kFloats, std::move(shape));
}

}  // namespace convlane
