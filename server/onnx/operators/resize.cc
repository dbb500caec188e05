// Resize, and Upsample, its older form. Their modes become tables, worked out here.
#include <algorithm>
#include <cmath>

#include "server/graph/spatial.h"
#include "server/onnx/operator.h"

namespace convlane::onnx {
namespace {

// One axis. Its scale is kept as a fraction: where sizes give it, a position that lies exactly
// between two pixels then comes out so.
struct Scaling {
  int64_t in = 0;
  int64_t out = 0;
  double numerator = 1;
  double denominator = 1;
  bool from_float = false;

  bool changes() const { return in != out || numerator != denominator; }
  double scale() const { return numerator / denominator; }
  double Unscaled(double position) const {
    const double exact = position * denominator / numerator;
    // A scale of 0.6F means 0.6, so the quotient gets no more precision than the scale has.
    return from_float ? static_cast<float>(exact) : exact;
  }
};

using Scalings = std::vector<Scaling>;

absl::Status FromSizes(const Call& call, const Dims& axes, const Dims& sizes, Scalings& scalings) {
  const std::string policy = call.String("keep_aspect_ratio_policy", "stretch");
  std::optional<Scaling> common;
  for (size_t i = 0; i < axes.size(); ++i) {
    Scaling& axis = scalings[axes[i]];
    RETURN_IF_ERROR(TableBudget::Check(static_cast<double>(sizes[i])));
    axis = {axis.in, sizes[i], static_cast<double>(sizes[i]), static_cast<double>(axis.in)};
    if (!common || (axis.scale() < common->scale()) == (policy == "not_larger")) common = axis;
  }
  if (policy == "stretch") return absl::OkStatus();
  for (const int64_t index : axes) {
    Scaling& axis = scalings[index];
    const double out = static_cast<double>(axis.in) * common->numerator / common->denominator;
    RETURN_IF_ERROR(TableBudget::Check(out));
    axis = {axis.in, std::llround(std::max(out, 0.0)), common->numerator, common->denominator};
  }
  return absl::OkStatus();
}

absl::StatusOr<Scalings> ScalingsOf(const Call& call) {
  const int rank = call.rank(call.input());
  Scalings scalings;
  for (const int64_t size : call.shape(call.input())) scalings.push_back({size, size});
  ASSIGN_OR_RETURN(const Dims axes, ResolveAxes(call.Ints("axes", Iota(0, rank)), rank));
  const auto* attribute = call.Find<std::vector<float>>("scales");
  const std::vector<float> scales =
      attribute ? *attribute : call.InputFloats(call.opset() < 11 ? 1 : 2);
  const Dims sizes = call.InputInts(3);
  if ((sizes.empty() ? scales.size() : sizes.size()) != axes.size()) {
    return Invalid("it has ", scales.size(), " scales and ", sizes.size(), " sizes for ",
                   axes.size(), " axes");
  }
  if (call.elements(call.input()) == 0) return Invalid("the input is empty");
  if (!sizes.empty()) {
    RETURN_IF_ERROR(FromSizes(call, axes, sizes, scalings));
  }
  for (size_t i = 0; sizes.empty() && i < axes.size(); ++i) {
    Scaling& axis = scalings[axes[i]];
    const float out = std::floor(std::max(static_cast<float>(axis.in) * scales[i], 0.0F));
    RETURN_IF_ERROR(TableBudget::Check(out));
    axis = {axis.in, static_cast<int64_t>(out), scales[i], 1, true};
  }
  for (const Scaling& axis : scalings) {
    if (axis.out < 1) return Invalid("a size of ", axis.in, " becomes ", axis.out);
  }
  return scalings;
}

// Where in the input each output lies.
std::vector<double> Positions(const Call& call, const Scaling& axis) {
  const std::string mode = call.String("coordinate_transformation_mode",
                                       call.opset() < 11 ? "asymmetric" : "half_pixel");
  const auto in = static_cast<double>(axis.in);
  const auto out = static_cast<double>(axis.out);
  const auto position = [&](double i) -> double {
    if (mode == "asymmetric") return axis.Unscaled(i);
    if (mode == "align_corners") return out == 1 ? 0 : i * (in - 1) / (out - 1);
    if (mode == "tf_half_pixel_for_nn") return axis.Unscaled(i + 0.5);
    if (mode == "pytorch_half_pixel" && out == 1) return 0;
    const double offset = mode == "half_pixel_symmetric" ? (in - axis.Unscaled(out)) / 2 : 0;
    return offset + axis.Unscaled(i + 0.5) - 0.5;
  };
  std::vector<double> positions(axis.out);
  for (int64_t i = 0; i < axis.out; ++i) positions[i] = position(static_cast<double>(i));
  return positions;
}

std::vector<int64_t> NearestIndices(const Call& call, const Scaling& axis) {
  // Opset 10 does not say how it rounds; this is what ONNX Runtime does.
  const char* older = axis.scale() < 1 ? "ceil" : "floor";
  const std::string mode =
      call.String("nearest_mode", call.opset() < 11 ? older : "round_prefer_floor");
  std::vector<int64_t> indices;
  for (const double position : Positions(call, axis)) {
    const double index = mode == "floor"               ? std::floor(position)
                         : mode == "ceil"              ? std::ceil(position)
                         : mode == "round_prefer_ceil" ? std::floor(position + 0.5)
                                                       : std::ceil(position - 0.5);
    indices.push_back(std::clamp<int64_t>(static_cast<int64_t>(index), 0, axis.in - 1));
  }
  return indices;
}

Result Nearest(Call& call, const Scalings& scalings) {
  Result x = call.input();
  Dims factors(scalings.size(), 1);
  for (int axis = 0; axis < std::ssize(scalings); ++axis) {
    const Scaling& scaling = scalings[axis];
    if (!scaling.changes()) continue;
    RETURN_IF_ERROR(call.tables().Spend(static_cast<double>(scaling.out)));
    const std::vector<int64_t> indices = NearestIndices(call, scaling);
    const int64_t factor = scaling.out / scaling.in;
    bool repeats = scaling.out == scaling.in * factor;
    for (int64_t i = 0; repeats && i < scaling.out; ++i) repeats = indices[i] == i / factor;
    if (repeats) {
      factors[axis] = factor;
    } else {
      x = call.Take(x, axis, indices);
    }
  }
  if (!x.ok() || std::ranges::count(factors, 1) == std::ssize(factors)) return x;
  return graph::UpsampleNearest(call.graph(), *x, factors);
}

// x is [N, C, rows.in, columns.in].
Result Bilinear(Call& call, const Result& x, const Scaling& rows, const Scaling& columns) {
  std::vector<Result> inputs = {x};
  for (const Scaling& axis : {rows, columns}) {
    std::vector<int64_t> indices;
    std::vector<float> weights;
    RETURN_IF_ERROR(call.tables().Spend(static_cast<double>(axis.out)));
    const std::vector<double> positions = Positions(call, axis);
    for (int64_t i = 0; i < axis.out; ++i) {
      const double position = axis.changes() ? positions[i] : static_cast<double>(i);
      const double inside = std::clamp(position, 0.0, static_cast<double>(axis.in - 1));
      indices.push_back(static_cast<int64_t>(inside));
      weights.push_back(static_cast<float>(inside - std::floor(inside)));
    }
    inputs.push_back(call.Indices(indices));
    inputs.emplace_back(call.Constant(Tensor::Floats({axis.out}, weights)));
  }
  return call.Apply(Interpolate{}, inputs);
}

Result Linear(Call& call, Result x, const Scalings& axes) {
  if (axes.size() == 4 && !axes[0].changes()) {
    if (!axes[1].changes()) return Bilinear(call, x, axes[2], axes[3]);
    if (!axes[3].changes()) {  // Channels last.
      return call.Transpose(Bilinear(call, call.Transpose(x, {0, 3, 1, 2}), axes[1], axes[2]),
                            {0, 2, 3, 1});
    }
  }
  for (int axis = 0; axis < std::ssize(axes) && x.ok(); ++axis) {
    if (!axes[axis].changes()) continue;
    Dims shape = call.shape(*x);
    // The axes after this one are the channels of an image that is one pixel wide.
    const Result lines = call.Reshape(
        x, {Product(Part(shape, 0, axis)), shape[axis], Product(Part(shape, axis + 1)), 1});
    shape[axis] = axes[axis].out;
    const Result y = Bilinear(call, call.Transpose(lines, {0, 2, 1, 3}), axes[axis], {1, 1});
    x = call.Reshape(call.Transpose(y, {0, 2, 1, 3}), shape);
  }
  return x;
}

double Triangle(double distance) { return std::max(1 - distance, 0.0); }

double Cubic(double distance, double a) {
  if (distance <= 1) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  return distance < 2 ? a * (((distance - 5) * distance + 8) * distance - 4) : 0;
}

// The [in, out] matrix of a filter with more than two taps.
Result FilterMatrix(Call& call, const Scaling& axis) {
  const bool cubic = call.String("mode") == "cubic";
  const double a = call.Float("cubic_coeff_a", -0.75F);
  const bool exclude_outside = call.Int("exclude_outside") != 0;
  const double squeeze = call.Int("antialias") != 0 ? std::min(axis.scale(), 1.0) : 1;
  const double reach = (cubic ? 2 : 1) / squeeze;
  const double column = TableBudget::kPlainEntry * axis.in + 2 * reach;
  RETURN_IF_ERROR(call.tables().Spend(column * static_cast<double>(axis.out)));
  Tensor tensor(*TensorType::Make(DType::kFloat32, {axis.in, axis.out}));
  const std::span<float> matrix = tensor.mutable_values<float>();
  std::ranges::fill(matrix, 0);
  const std::vector<double> positions = Positions(call, axis);
  for (int64_t out = 0; out < axis.out; ++out) {
    std::vector<std::pair<int64_t, double>> taps;
    double total = 0;
    for (auto i = static_cast<int64_t>(std::ceil(positions[out] - reach));
         static_cast<double>(i) < positions[out] + reach; ++i) {
      const int64_t inside = std::clamp<int64_t>(i, 0, axis.in - 1);
      if (exclude_outside && inside != i) continue;
      const double distance = std::abs(static_cast<double>(i) - positions[out]) * squeeze;
      total += taps.emplace_back(inside, cubic ? Cubic(distance, a) : Triangle(distance)).second;
    }
    for (const auto& [in, weight] : taps) {
      matrix[in * axis.out + out] += static_cast<float>(weight / total);
    }
  }
  return call.Constant(std::move(tensor));
}

Result Filtered(Call& call, Result x, const Scalings& axes) {
  const int rank = static_cast<int>(axes.size());
  if (rank < 2) return Unsupported("cubic and antialiased modes need at least 2 axes");
  for (int axis = rank - 1; axis >= 0; --axis) {
    if (!axes[axis].changes()) continue;
    Dims swap = Iota(0, rank);
    std::swap(swap[axis], swap.back());
    x = call.Transpose(
        call.Apply(MatMul{}, {call.Transpose(x, swap), FilterMatrix(call, axes[axis])}), swap);
  }
  return x;
}

Result Resize(Call& call) {
  ASSIGN_OR_RETURN(const Scalings scalings, ScalingsOf(call));
  const std::string mode = call.String("mode", "nearest");
  if (mode == "nearest") return Nearest(call, scalings);
  const DType dtype = call.dtype(call.input());
  if (dtype == DType::kBool || (!IsFloat(dtype) && SizeOf(dtype) > 2)) {
    return Unsupported("the type ", ToString(dtype),
                       " is supported only in the nearest mode; cast it to FLOAT first");
  }
  const Result x = IsFloat(dtype) ? call.input() : call.Convert(call.input(), DType::kFloat32);
  const bool blurs = call.Int("antialias") != 0 &&
                     std::ranges::any_of(scalings, [](auto& axis) { return axis.scale() < 1; });
  const Result y =
      mode == "cubic" || blurs ? Filtered(call, x, scalings) : Linear(call, x, scalings);
  return IsFloat(dtype) ? y : call.Convert(y, dtype);
}

constexpr Operator kOperators[] = {
    // The input roi and extrapolation_value matter only to tf_crop_and_resize.
    {"Resize", Resize, "x|kkk",
     "mode:nearest|linear|cubic axes:ints antialias:int cubic_coeff_a:float exclude_outside:int "
     "extrapolation_value:float keep_aspect_ratio_policy:stretch|not_larger|not_smaller "
     "nearest_mode:round_prefer_floor|round_prefer_ceil|floor|ceil "
     "coordinate_transformation_mode:half_pixel|half_pixel_symmetric|pytorch_half_pixel|"
     "align_corners|asymmetric|tf_half_pixel_for_nn"},
    {"Upsample", Resize, "x|k", "mode:nearest|linear|bilinear scales:floats"},
};

}  // namespace

std::span<const Operator> ResizeOperators() { return kOperators; }

}  // namespace convlane::onnx
