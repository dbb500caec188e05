#include "server/operations/translate.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "kernels/ops/view.h"
#include "server/graph/spatial.h"
#include "server/operations/fields.h"

namespace convlane::operations {
namespace {

using graph::Value;

constexpr int kImageAxes = 2;
constexpr int kMaxPoolKernel = 31;

// 0 to count - 1, with `from` moved to position `to`.
Dims MovedAxis(int count, int from, int to) {
  Dims order(count);
  std::iota(order.begin(), order.end(), 0);
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return order;
}

int SpatialAxesOf(const v1::RunRequest& request) {
  std::optional<int> of_pool;
  for (const v1::Operation& operation : request.operations()) {
    if (operation.has_convolve()) {
      // Weights of another rank are refused in their turn.
      const int axes = operation.convolve().weights().shape_size() - 2;
      if (axes >= 1 && axes <= kMaxSpatialAxes) return axes;
    }
    const int sizes =
        (operation.has_max_pool() ? operation.max_pool() : operation.min_pool()).kernel_size();
    if (!of_pool && sizes > 1 && sizes <= kMaxSpatialAxes) of_pool = sizes;
  }
  return of_pool.value_or(kImageAxes);
}

// The strides, in elements, of `type` in `bytes` bytes, where a row is the last `row_axes` axes.
absl::StatusOr<Dims> InputStrides(const TensorType& type, int row_axes, int64_t row_stride_bytes,
                                  int64_t bytes) {
  Dims strides = View::Dense(type).strides;
  const int outer_axes = type.rank() - row_axes;
  const int64_t size = SizeOf(type.dtype());
  const int64_t row_bytes = strides[outer_axes - 1] * size;
  const int64_t rows = type.bytes() / row_bytes;
  if (row_stride_bytes == 0) row_stride_bytes = row_bytes;
  if (row_stride_bytes < row_bytes || row_stride_bytes % size != 0 ||
      (row_stride_bytes != row_bytes && row_stride_bytes > kMaxElements)) {
    return Invalid("input.row_stride_bytes is ", row_stride_bytes, "; expected a multiple of ",
                   size, " from ", row_bytes, ", the size of a row, to ", kMaxElements);
  }
  const int64_t full = rows * row_stride_bytes;
  if (bytes != full && bytes != full - row_stride_bytes + row_bytes) {
    return Invalid("input.data has ", bytes, " bytes; expected ", full, ", for ", rows, " rows of ",
                   row_stride_bytes);
  }
  for (int axis = 0; axis < outer_axes; ++axis) {
    strides[axis] = strides[axis] / (row_bytes / size) * (row_stride_bytes / size);
  }
  return strides;
}

// Applies the operations to `x_`, which has the axes [N, C, spatial...].
class Translator {
 public:
  Translator(const v1::RunRequest& request, int64_t max_tensor_bytes)
      : request_(request),
        max_tensor_bytes_(max_tensor_bytes),
        spatial_axes_(SpatialAxesOf(request)),
        channels_last_(request.layout() == v1::LAYOUT_CHANNELS_LAST) {}

  absl::StatusOr<Translation> Run(int64_t input_bytes) && {
    RETURN_IF_ERROR(CheckEnum("layout", request_.layout(), v1::Layout_ARRAYSIZE));
    RETURN_IF_ERROR(CheckEnum("precision", request_.precision(), v1::Precision_ARRAYSIZE));
    if (request_.operations().empty()) return Invalid("operations is empty; expected at least one");
    RETURN_IF_ERROR(AddInput(input_bytes));
    RETURN_IF_ERROR(ChooseResultType());
    for (int index = 0; index < request_.operations_size(); ++index) {
      const v1::Operation& operation = request_.operations(index);
      std::string field = absl::StrCat("operations[", index, "]");
      if (const auto* kind =
              v1::Operation::descriptor()->FindFieldByNumber(operation.kind_case())) {
        absl::StrAppend(&field, ".", kind->name());
      }
      graph_.SetNodeName(field);
      is_last_ = index + 1 == request_.operations_size();
      RETURN_IF_ERROR(About(field, Apply(operation)));
    }
    ASSIGN_OR_RETURN(TensorType output, AddOutput());
    return Translation{std::move(graph_), std::move(output)};
  }

 private:
  const TensorType& type() const { return graph_.type(x_); }
  int rank() const { return spatial_axes_ + 2; }
  int WireChannelAxis() const { return channels_last_ ? rank() - 1 : 1; }

  absl::Status AddInput(int64_t bytes) {
    if (!request_.has_input()) return Invalid("input is missing");
    ASSIGN_OR_RETURN(const TensorType stated, ReadType("input", request_.input()));
    if (stated.rank() < spatial_axes_ || stated.rank() > rank()) {
      return Invalid("input.shape is ", ToString(stated.shape()), "; with ", spatial_axes_,
                     " spatial axes, expected ", rank() - 1, " axes, or ", rank(), " for a batch");
    }
    has_batch_ = stated.rank() == rank();
    has_channels_ = stated.rank() > spatial_axes_;
    Dims shape = stated.shape();
    if (!has_batch_) shape.insert(shape.begin(), 1);
    if (!has_channels_) shape.insert(shape.begin() + WireChannelAxis(), 1);

    ASSIGN_OR_RETURN(TensorType full, TensorType::Make(stated.dtype(), std::move(shape)));
    ASSIGN_OR_RETURN(Dims strides, InputStrides(full, channels_last_ ? 2 : 1,
                                                request_.input().row_stride_bytes(), bytes));
    x_ = graph_.AddInput("input", std::move(full), std::move(strides));
    return Become(graph_.Transposed(x_, MovedAxis(rank(), WireChannelAxis(), 1)));
  }

  absl::Status ChooseResultType() {
    if (request_.result_type() != v1::DATA_TYPE_UNSPECIFIED) {
      ASSIGN_OR_RETURN(result_, ReadDType("result_type", request_.result_type()));
      return absl::OkStatus();
    }
    const bool computes = std::ranges::any_of(request_.operations(), [](const auto& operation) {
      return operation.has_convolve() || operation.has_filter();
    });
    result_ = computes && !IsFloat(type().dtype()) ? DType::kFloat32 : type().dtype();
    return absl::OkStatus();
  }

  absl::StatusOr<TensorType> AddOutput() {
    RETURN_IF_ERROR(ConvertTo(result_));
    RETURN_IF_ERROR(Become(graph_.Transposed(x_, MovedAxis(rank(), 1, WireChannelAxis()))));
    graph_.AddOutput("output", x_);
    Dims shape;
    for (int axis = has_batch_ ? 0 : 1; axis < rank(); ++axis) {
      const bool unstated = axis == WireChannelAxis() && !has_channels_ && type().dim(axis) == 1;
      if (!unstated) shape.push_back(type().dim(axis));
    }
    return TensorType::Make(result_, std::move(shape));
  }

  absl::Status Become(const absl::StatusOr<Value>& value) {
    RETURN_IF_ERROR(value.status());
    x_ = *value;
    if (type().bytes() <= max_tensor_bytes_) return absl::OkStatus();
    return absl::ResourceExhaustedError(absl::StrCat("the result, ", ToString(type()), ", has ",
                                                     type().bytes(), " bytes; --max-tensor is ",
                                                     max_tensor_bytes_));
  }

  absl::Status ConvertTo(DType dtype) {
    if (type().dtype() == dtype) return absl::OkStatus();
    return Become(graph_.Apply(Copy{}, {x_}, dtype));
  }

  absl::Status Apply(const v1::Operation& operation) {
    switch (operation.kind_case()) {
      case v1::Operation::kConvolve:
        return ApplyConvolve(operation.convolve());
      case v1::Operation::kFilter:
        return ApplyFilter(operation.filter());
      case v1::Operation::kFocus:
        RETURN_IF_ERROR(CheckImage());
        return Become(graph::Focus(graph_, x_));
      case v1::Operation::kUpsampleNearest:
        return ApplyUpsample(operation.upsample_nearest());
      case v1::Operation::kMaxPool:
        return ApplyPool(Pool::Kind::kMax, operation.max_pool());
      case v1::Operation::kMinPool:
        return ApplyPool(Pool::Kind::kMin, operation.min_pool());
      case v1::Operation::KIND_NOT_SET:
        break;
    }
    return Invalid(
        "it has no kind; expected convolve, filter, focus, upsample_nearest, max_pool or min_pool");
  }

  absl::Status CheckImage() const {
    if (spatial_axes_ == kImageAxes) return absl::OkStatus();
    return Invalid("the input has ", spatial_axes_, " spatial axes; expected ", kImageAxes);
  }

  // One window for each spatial axis. `pads` are in ONNX's order.
  absl::StatusOr<Windows> MakeWindows(std::span<const int64_t> taps, const Dims& strides,
                                      const Dims& dilations, const Dims& pads,
                                      AutoPad auto_pad) const {
    Windows windows;
    for (int axis = 0; axis < spatial_axes_; ++axis) {
      const auto window = Window::Make({.in = type().dim(2 + axis),
                                        .taps = taps[axis],
                                        .stride = strides[axis],
                                        .dilation = dilations[axis],
                                        .pad_before = pads[axis],
                                        .pad_after = pads[spatial_axes_ + axis],
                                        .auto_pad = auto_pad});
      RETURN_IF_ERROR(About(absl::StrCat("spatial axis ", axis), window.status()));
      windows.push_back(*window);
    }
    return windows;
  }

  // [K, C / groups, taps...]
  absl::StatusOr<Value> AddWeights(const v1::Convolve& convolve) {
    RETURN_IF_ERROR(
        CheckEnum("weight_layout", convolve.weight_layout(), v1::WeightLayout_ARRAYSIZE));
    ASSIGN_OR_RETURN(Tensor tensor, ReadConstant("weights", convolve.weights()));
    if (tensor.type().rank() != rank()) {
      return Invalid("weights.shape is ", ToString(tensor.shape()), "; with ", spatial_axes_,
                     " spatial axes, expected ", rank(), " axes");
    }
    const Value weights = graph_.AddConstant(std::move(tensor));
    if (convolve.weight_layout() == v1::WEIGHT_LAYOUT_OIHW) return weights;
    Dims order = {rank() - 1, rank() - 2};
    for (int axis = 0; axis < spatial_axes_; ++axis) order.push_back(axis);
    return graph_.Transposed(weights, std::move(order));
  }

  absl::StatusOr<Value> AddBias(const v1::Convolve& convolve, int64_t channels) {
    if (!convolve.has_bias()) {
      return graph_.AddConstant(Tensor::Floats({channels}, std::vector<float>(channels)));
    }
    ASSIGN_OR_RETURN(Tensor bias, ReadConstant("bias", convolve.bias()));
    if (bias.shape() != Dims{channels}) {
      return Invalid("bias.shape is ", ToString(bias.shape()), "; expected [", channels,
                     "], the weights' output channels");
    }
    return graph_.AddConstant(std::move(bias));
  }

  absl::Status ApplyConvolve(const v1::Convolve& convolve) {
    ASSIGN_OR_RETURN(const Value weights, AddWeights(convolve));
    const Dims filter = graph_.type(weights).shape();
    ASSIGN_OR_RETURN(const Value bias, AddBias(convolve, filter[0]));
    ASSIGN_OR_RETURN(const Dims strides, ReadList("strides", convolve.strides(), spatial_axes_, 1));
    ASSIGN_OR_RETURN(const Dims dilations,
                     ReadList("dilations", convolve.dilations(), spatial_axes_, 1));
    ASSIGN_OR_RETURN(const Dims pads, ReadList("pads", convolve.pads(), 2 * spatial_axes_, 0));
    ASSIGN_OR_RETURN(const AutoPad auto_pad, ReadAutoPad(convolve.auto_pad()));

    Conv conv{.groups = convolve.has_groups() ? convolve.groups() : 1};
    ASSIGN_OR_RETURN(conv.windows,
                     MakeWindows(std::span(filter).subspan(2), strides, dilations, pads, auto_pad));
    ASSIGN_OR_RETURN(conv.activation, ReadActivation(convolve.activation()));

    // Given an FP16 input, a back end may round the weights to FP16.
    const bool half = request_.precision() == v1::PRECISION_FP16 ||
                      (KeepsHalf() && convolve.weights().dtype() == v1::DATA_TYPE_FP16);
    DType stored = half ? DType::kFloat16 : DType::kFloat32;
    RETURN_IF_ERROR(ConvertTo(stored));
    if (is_last_) stored = IsFloat(result_) ? result_ : DType::kFloat32;
    absl::Status status = Become(graph_.Apply(std::move(conv), {x_, weights, bias}, stored));
    if (convolve.weight_layout() == v1::WEIGHT_LAYOUT_OIHW) return status;
    // The graph's messages show the weights as it holds them, not as they came.
    const auto& sent = convolve.weights().shape();
    return About(absl::StrCat("with the HWIO weights ", ToString(Dims(sent.begin(), sent.end())),
                              " as OIHW"),
                 status);
  }

  bool KeepsHalf() const {
    return type().dtype() == DType::kFloat16 && request_.precision() != v1::PRECISION_FP32;
  }

  absl::Status ApplyFilter(const v1::Filter& filter) {
    constexpr std::array kBorders = {Border::kZero, Border::kReplicate, Border::kReflect};
    RETURN_IF_ERROR(CheckImage());
    RETURN_IF_ERROR(CheckEnum("border", filter.border(), kBorders.size()));
    ASSIGN_OR_RETURN(Tensor taps, ReadConstant("taps", filter.taps()));
    if (taps.type().rank() == 2) taps = taps.Reshaped({1, taps.shape()[0], taps.shape()[1]});
    if (taps.type().rank() != 3) {
      return Invalid("taps.shape is ", ToString(taps.shape()),
                     "; expected [rows, columns] or [channels, rows, columns]");
    }
    const DType between = KeepsHalf() ? DType::kFloat16 : DType::kFloat32;
    return Become(graph_.Apply(Filter{.border = kBorders[filter.border()]},
                               {x_, graph_.AddConstant(std::move(taps))},
                               is_last_ ? result_ : between));
  }

  absl::Status ApplyUpsample(const v1::UpsampleNearest& upsample) {
    ASSIGN_OR_RETURN(Dims scales, ReadList("scales", upsample.scales(), spatial_axes_, 2));
    if (std::ranges::min(scales) < 1 || std::ranges::max(scales) > kMaxElements) {
      return Invalid("scales is ", ToString(scales), "; expected 1 to ", kMaxElements);
    }
    scales.insert(scales.begin(), {1, 1});
    return Become(graph::UpsampleNearest(graph_, x_, scales));
  }

  absl::Status ApplyPool(Pool::Kind kind, const v1::Pool& pool) {
    if (pool.kernel().empty()) return Invalid("kernel is missing");
    ASSIGN_OR_RETURN(const Dims kernel, ReadList("kernel", pool.kernel(), spatial_axes_, 0));
    if (std::ranges::min(kernel) < 1 || std::ranges::max(kernel) > kMaxPoolKernel) {
      return Invalid("kernel is ", ToString(kernel), "; expected 1 to ", kMaxPoolKernel);
    }
    ASSIGN_OR_RETURN(const Dims strides, ReadList("strides", pool.strides(), spatial_axes_, 1));
    ASSIGN_OR_RETURN(Dims pads, ReadList("pads", pool.pads(), 2 * spatial_axes_, 0));
    ASSIGN_OR_RETURN(const AutoPad auto_pad, ReadAutoPad(pool.auto_pad()));

    const bool same_size = pool.pads().empty() && auto_pad == AutoPad::kNotSet;
    for (size_t side = 0; side < pads.size(); ++side) {
      const int64_t taps = kernel[side % spatial_axes_];
      if (same_size && taps % 2 == 0) {
        return Invalid("kernel is ", ToString(kernel),
                       "; expected odd sizes, unless pads or auto_pad is given");
      }
      if (same_size) pads[side] = taps / 2;
      if (pads[side] >= taps) {
        return Invalid("pads is ", ToString(pads), "; each must be less than the kernel, ",
                       ToString(kernel));
      }
    }
    ASSIGN_OR_RETURN(Windows windows,
                     MakeWindows(kernel, strides, Dims(spatial_axes_, 1), pads, auto_pad));
    return Become(graph_.Apply(Pool{.kind = kind, .windows = std::move(windows)}, {x_}));
  }

  const v1::RunRequest& request_;
  const int64_t max_tensor_bytes_;
  const int spatial_axes_;
  const bool channels_last_;
  bool has_batch_ = false;
  bool has_channels_ = false;
  bool is_last_ = false;
  DType result_ = DType::kFloat32;
  graph::Graph graph_;
  Value x_{};
};

}  // namespace

absl::StatusOr<Translation> Translate(const v1::RunRequest& request, int64_t input_bytes,
                                      int64_t max_tensor_bytes) {
  return Translator(request, max_tensor_bytes).Run(input_bytes);
}

}  // namespace convlane::operations
