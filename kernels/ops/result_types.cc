// Checks each primitive against its operands. The messages reach users.
#include <algorithm>
#include <initializer_list>
#include <string_view>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "kernels/ops/errors.h"
#include "kernels/ops/op.h"
#include "kernels/ops/vision_rules.h"

namespace convlane {
namespace {

using Inputs = std::span<const TensorType>;
using Wanted = std::optional<DType>;
using Results = absl::StatusOr<std::vector<TensorType>>;
using DTypes = std::initializer_list<DType>;

constexpr DTypes kFloats = {DType::kFloat32, DType::kFloat16};
constexpr DTypes kPixels = {DType::kFloat32, DType::kFloat16, DType::kUint8, DType::kUint16};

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

// Checks that `inputs` are floats.
Results FloatResult(Inputs inputs, Wanted wanted, Dims shape) {
  DType widest = DType::kFloat16;
  for (const TensorType& input : inputs) {
    RETURN_IF_ERROR(CheckDType("the input", input.dtype(), kFloats));
    if (input.dtype() == DType::kFloat32) widest = DType::kFloat32;
  }
  return Result(wanted.value_or(widest), kFloats, std::move(shape));
}

absl::Status CheckOneShape(Inputs inputs) {
  for (size_t i = 1; i < inputs.size(); ++i) {
    RETURN_IF_ERROR(CheckShape(absl::StrCat("input ", i), inputs[i], inputs[0].shape()));
  }
  return absl::OkStatus();
}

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

Results Check(const Conv& conv, Inputs inputs, Wanted wanted) {
  const bool has_residual = conv.residual != Conv::Residual::kNone;
  RETURN_IF_ERROR(CheckCount(inputs, has_residual ? 4 : 3));
  RETURN_IF_ERROR(CheckActivation(conv.activation));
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
  std::vector<TensorType> values = {x};
  if (has_residual) {
    RETURN_IF_ERROR(CheckShape("the residual", inputs[Conv::kResidual], shape));
    values.push_back(inputs[Conv::kResidual]);
  }
  return FloatResult(values, wanted, shape);
}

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

Results Check(const Pool& pool, Inputs inputs, Wanted wanted) {
  RETURN_IF_ERROR(CheckCount(inputs, 1));
  const bool picks = pool.kind == Pool::Kind::kMax || pool.kind == Pool::Kind::kMin;
  RETURN_IF_ERROR(CheckDType("the input", inputs[0].dtype(), picks ? kPixels : kFloats));
  ASSIGN_OR_RETURN(const Dims shape, WindowedShape(inputs[0], pool.windows));
  return FixedResult(inputs[0].dtype(), wanted, shape);
}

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

Results Check(const Copy&, Inputs inputs, Wanted wanted) {
  RETURN_IF_ERROR(CheckCount(inputs, 1));
  return std::vector{inputs[0].WithDType(wanted.value_or(inputs[0].dtype()))};
}

Results Check(const Elementwise& op, Inputs inputs, Wanted wanted) {
  using enum Function;
  RETURN_IF_ERROR(CheckCount(inputs, InputCount(op.function)));
  RETURN_IF_ERROR(CheckActivation(op.activation));
  RETURN_IF_ERROR(CheckOneShape(inputs));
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

Results Check(const Gather& gather, Inputs inputs, Wanted wanted) {
  RETURN_IF_ERROR(CheckCount(inputs, 2));
  const TensorType& x = inputs[0];
  const TensorType& indices = inputs[1];
  RETURN_IF_ERROR(CheckAxis(gather.axis, x));
  RETURN_IF_ERROR(CheckDType("the indices", indices.dtype(), {DType::kInt32, DType::kInt64}));
  RETURN_IF_ERROR(CheckRank("the indices", indices, x.rank()));
  Dims shape = x.shape();
  shape[gather.axis] = indices.dim(gather.axis);
  RETURN_IF_ERROR(CheckShape("the indices", indices, shape));
  return FixedResult(x.dtype(), wanted, shape);
}

Results Check(const Reduce& reduce, Inputs inputs, Wanted wanted) {
  RETURN_IF_ERROR(CheckCount(inputs, 1));
  RETURN_IF_ERROR(CheckAxes(reduce.axes, inputs[0]));
  const bool finds =
      reduce.reduction == Reduction::kArgMax || reduce.reduction == Reduction::kArgMin;
  if (finds && reduce.axes.size() != 1) {
    return Invalid("axes are ", ToString(reduce.axes), "; ArgMax and ArgMin take one");
  }
  Dims shape = inputs[0].shape();
  for (const int64_t axis : reduce.axes) shape[axis] = 1;
  return FixedResult(finds ? DType::kInt64 : inputs[0].dtype(), wanted, shape);
}

Results Check(const Softmax& softmax, Inputs inputs, Wanted wanted) {
  RETURN_IF_ERROR(CheckCount(inputs, 1));
  RETURN_IF_ERROR(CheckAxis(softmax.axis, inputs[0]));
  return FloatResult(inputs, wanted, inputs[0].shape());
}

Results Check(const Normalize& normalize, Inputs inputs, Wanted wanted) {
  RETURN_IF_ERROR(CheckCount(inputs, 3));
  RETURN_IF_ERROR(CheckOneShape(inputs));
  RETURN_IF_ERROR(CheckAxes(normalize.axes, inputs[0]));
  if (std::isnan(normalize.epsilon) || normalize.epsilon < 0) {
    return Invalid("epsilon is ", normalize.epsilon, "; it must be at least 0");
  }
  return FloatResult(inputs, wanted, inputs[0].shape());
}

Results Check(const TopK& top, Inputs inputs, Wanted wanted) {
  RETURN_IF_ERROR(CheckCount(inputs, 1));
  RETURN_IF_ERROR(CheckAxis(top.axis, inputs[0]));
  Dims shape = inputs[0].shape();
  if (top.k < 1 || top.k > shape[top.axis]) {
    return Invalid("k is ", top.k, "; it must be from 1 to the axis's size, ", shape[top.axis]);
  }
  shape[top.axis] = top.k;
  ASSIGN_OR_RETURN(std::vector<TensorType> types, FixedResult(inputs[0].dtype(), wanted, shape));
  types.push_back(types[0].WithDType(DType::kInt64));
  return types;
}

// PrepareFrame and Detect.
Results Check(const auto& op, Inputs inputs, Wanted wanted) {
  ASSIGN_OR_RETURN(const TensorType type, VisionResultType(op, inputs, wanted));
  return std::vector{type};
}

}  // namespace

absl::StatusOr<std::vector<TensorType>> ResultTypes(const Op& op,
                                                    std::span<const TensorType> inputs,
                                                    std::optional<DType> result) {
  for (const TensorType& input : inputs) {
    if (input.elements() > 0) continue;
    return Invalid("the shape of an input is ", ToString(input.shape()),
                   "; every size must be at least 1");
  }
  return std::visit([&](const auto& each) { return Check(each, inputs, result); }, op);
}

}  // namespace convlane
