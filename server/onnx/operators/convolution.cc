// Operators with a sliding window: convolutions and pools.
#include <algorithm>

#include "kernels/ops/arithmetic.h"
#include "server/onnx/limits.h"
#include "server/onnx/operator.h"

namespace convlane::onnx {
namespace {

absl::StatusOr<Dims> PerAxis(const Call& call, std::string_view name, size_t count,
                             int64_t fallback) {
  Dims values = call.Ints(name);
  if (values.empty()) return Dims(count, fallback);
  if (values.size() == count) return values;
  return Invalid(name, " has ", values.size(), " values; it must have ", count);
}

// The node's attributes for each spatial axis of its input, not yet checked.
absl::StatusOr<std::vector<Window::Spec>> Specs(const Call& call, const Dims& kernel) {
  const Dims in = Part(call.shape(call.input()), 2);
  const size_t axes = in.size();
  if (axes == 0 || kernel.size() != axes || call.Ints("kernel_shape", kernel) != kernel) {
    return Invalid("the kernel ", ToString(kernel), " does not fit the input ",
                   ToString(call.shape(call.input())), " or kernel_shape");
  }
  ASSIGN_OR_RETURN(const Dims strides, PerAxis(call, "strides", axes, 1));
  ASSIGN_OR_RETURN(const Dims dilations, PerAxis(call, "dilations", axes, 1));
  ASSIGN_OR_RETURN(const Dims pads, PerAxis(call, "pads", 2 * axes, 0));
  const std::string mode = call.String("auto_pad");
  const AutoPad auto_pad = mode == "SAME_UPPER"   ? AutoPad::kSameUpper
                           : mode == "SAME_LOWER" ? AutoPad::kSameLower
                           : mode == "VALID"      ? AutoPad::kValid
                                                  : AutoPad::kNotSet;
  std::vector<Window::Spec> specs;
  for (size_t axis = 0; axis < axes; ++axis) {
    specs.push_back({.in = in[axis],
                     .taps = kernel[axis],
                     .stride = strides[axis],
                     .dilation = dilations[axis],
                     .pad_before = pads[axis],
                     .pad_after = pads[axes + axis],
                     .auto_pad = auto_pad,
                     .ceil_mode = call.Int("ceil_mode") != 0 && auto_pad == AutoPad::kNotSet});
  }
  return specs;
}

Result Bias(Call& call, int64_t channels) {
  if (!call.has_input(2)) return call.Filled(DType::kFloat32, {channels}, 0);
  if (call.shape(call.input(2)) != Dims{channels}) {
    return Invalid("the bias is ", ToString(call.shape(call.input(2))), "; there are ", channels,
                   " output channels");
  }
  return call.Convert(call.input(2), DType::kFloat32);
}

Result Convolution(Call& call) {
  const Dims weights = call.shape(call.input(1));
  ASSIGN_OR_RETURN(Windows windows, WindowsOf(call, Part(weights, 2)));
  return call.Apply(Conv{.windows = std::move(windows), .groups = call.Int("group", 1)},
                    {call.input(), call.input(1), Bias(call, weights[0])});
}

// One axis of a transposed convolution. Its output o = q * stride + phase sums the inputs q - j
// times the weights at j * stride + phase: for each phase, an ordinary convolution over q.
struct PhasedAxis {
  Window window;
  // For each phase and each tap of the window, the weight's index; the kernel's size for none.
  std::vector<int64_t> taps;
  int64_t crop = 0;  // Outputs to drop before those wanted.
  int64_t out = 0;
};

absl::StatusOr<PhasedAxis> Phased(Window::Spec spec, int64_t output_padding,
                                  std::optional<int64_t> out, TableBudget& tables) {
  for (const int64_t value : {spec.pad_before, spec.pad_after, output_padding, out.value_or(1),
                              spec.taps - 1, spec.stride - 1, spec.dilation - 1}) {
    if (value < 0 || value > kMaxTableEntries) return Invalid("a size or a pad is out of range");
  }
  const int64_t stride = spec.stride;
  const int64_t span = (spec.taps - 1) * spec.dilation + 1;
  const int64_t full = stride * (spec.in - 1) + span + output_padding;
  if (!out && (spec.auto_pad == AutoPad::kSameUpper || spec.auto_pad == AutoPad::kSameLower)) {
    out = spec.in * stride;
  }
  if (out) {
    const int64_t total = std::max<int64_t>(full - *out, 0);
    spec.pad_before = spec.auto_pad == AutoPad::kSameUpper ? total / 2 : total - total / 2;
  } else {
    out = full - spec.pad_before - spec.pad_after;
  }
  if (*out < 1) return Invalid("the output is empty");
  RETURN_IF_ERROR(tables.Spend(static_cast<double>(span + stride)));

  const int64_t count = CeilDiv(span, stride);
  const int64_t first = std::min(spec.pad_before / stride, count - 1);
  const int64_t end = std::max(CeilDiv(spec.pad_before + *out, stride), spec.in);
  ASSIGN_OR_RETURN(const Window window,
                   Window::Make({.in = spec.in,
                                 .taps = count,
                                 .pad_before = count - 1 - first,
                                 .pad_after = std::max(end, first + 1) - spec.in}));
  std::vector<int64_t> taps(stride * count, spec.taps);
  for (int64_t tap = 0; tap < spec.taps; ++tap) {
    const int64_t position = tap * spec.dilation;
    taps[position % stride * count + count - 1 - position / stride] = tap;
  }
  return PhasedAxis{window, std::move(taps), spec.pad_before - first * stride, *out};
}

// [C, K / groups, taps...] -> [groups, K / groups, phases, C / groups, taps of a phase]
Result PhasedWeights(Call& call, const std::vector<PhasedAxis>& axes, int64_t groups) {
  Dims shape = call.shape(call.input(1));
  const int spatial = static_cast<int>(axes.size());
  Result weights = call.Convert(call.input(1), DType::kFloat32);
  Dims split = {shape[0] * shape[1]};
  Dims order = {0};
  int64_t phases = 1;
  int64_t taps = 1;
  for (int axis = 0; axis < spatial; ++axis) {
    const std::vector<int64_t>& table = axes[axis].taps;
    shape[2 + axis] = 1;
    const Result padded = call.Concat({weights, call.Filled(DType::kFloat32, shape, 0)}, 2 + axis);
    shape[2 + axis] = std::ssize(table);
    RETURN_IF_ERROR(TensorType::Make(DType::kFloat32, shape).status());
    weights = call.Take(padded, 2 + axis, table);
    const int64_t count = axes[axis].window.taps();
    split.insert(split.end(), {std::ssize(table) / count, count});
    order.insert(order.begin() + 1 + axis, 1 + 2 * axis);
    order.push_back(2 + 2 * axis);
    phases *= std::ssize(table) / count;
    taps *= count;
  }
  weights = call.Transpose(call.Reshape(weights, split), order);
  return call.Transpose(call.Reshape(weights, {groups, shape[0] / groups, shape[1], phases, taps}),
                        {0, 2, 3, 1, 4});
}

// One convolution makes every phase as channels, which are then moved into space.
Result ConvTranspose(Call& call) {
  const Dims shape = call.shape(call.input(1));
  ASSIGN_OR_RETURN(const std::vector<Window::Spec> specs, Specs(call, Part(shape, 2)));
  const int spatial = static_cast<int>(specs.size());
  if (spatial > 3) return Unsupported("it has ", spatial, " spatial axes; the limit is 3");
  const int64_t groups = call.Int("group", 1);
  if (groups < 1 || shape[0] % groups != 0 || Product(shape) == 0) {
    return Invalid("group is ", groups, "; the weights are ", ToString(shape));
  }
  ASSIGN_OR_RETURN(const Dims output_padding, PerAxis(call, "output_padding", spatial, 0));
  const Dims output_shape = call.Ints("output_shape");  // With or without the first two axes.
  const int skipped = static_cast<int>(output_shape.size()) - spatial;
  if (!output_shape.empty() && skipped != 0 && skipped != 2) {
    return Invalid("output_shape has ", output_shape.size(), " values; it must have ", spatial);
  }

  std::vector<PhasedAxis> axes;
  Conv conv{.groups = groups};
  Dims strides;
  Dims kernel;
  for (int axis = 0; axis < spatial; ++axis) {
    std::optional<int64_t> out;
    if (!output_shape.empty()) out = output_shape[skipped + axis];
    ASSIGN_OR_RETURN(PhasedAxis phased,
                     Phased(specs[axis], output_padding[axis], out, call.tables()));
    conv.windows.push_back(phased.window);
    strides.push_back(specs[axis].stride);
    kernel.push_back(phased.window.taps());
    axes.push_back(std::move(phased));
  }

  ASSIGN_OR_RETURN(const Value by_channel, PhasedWeights(call, axes, groups));
  const int64_t channels = shape[1] * groups;
  const int64_t phases = Product(strides);
  Result weights = by_channel;
  Result bias =
      call.Broadcast(call.Reshape(Bias(call, channels), {channels, 1}), {channels, phases});
  // A pixel's channels stay adjacent if the phase is outermost, but a group's must be adjacent.
  const bool phase_outermost = groups == 1;
  if (phase_outermost) {
    weights = call.Transpose(weights, {0, 2, 1, 3, 4});
    bias = call.Transpose(bias, {1, 0});
  }
  weights = call.Reshape(weights, Joined({{channels * phases, shape[0] / groups}, kernel}));
  Result y = call.Apply(conv, {call.input(), weights, call.Reshape(bias, {channels * phases})});
  y = DepthToSpace(call, y, strides, phase_outermost);
  for (int axis = 0; axis < spatial; ++axis) {
    y = call.Slice(y, 2 + axis, axes[axis].crop, axes[axis].out);
  }
  return y;
}

Result MaxPool(Call& call) {
  ASSIGN_OR_RETURN(const Windows windows, WindowsOf(call, call.Ints("kernel_shape")));
  const Pool pool{Pool::Kind::kMax, windows};
  if (call.dtype(call.input()) != DType::kInt8) return call.Apply(pool, {call.input()});
  const Result exact = call.Convert(call.input(), DType::kFloat16);
  return call.Convert(call.Apply(pool, {exact}), DType::kInt8);
}

Result AveragePool(Call& call) {
  ASSIGN_OR_RETURN(const Windows windows, WindowsOf(call, call.Ints("kernel_shape")));
  if (call.Int("count_include_pad") == 0) {
    return call.Apply(Pool{Pool::Kind::kAverage, windows}, {call.input()});
  }
  // ONNX's own test of this counts the overhang in the divisor, and ONNX Runtime does not.
  const auto disputed = [](const Window& w) {
    return w.dilation() > 1 && w.overhang() > w.pad_after();
  };
  if (std::ranges::any_of(windows, disputed)) {
    return Unsupported("count_include_pad is not supported where a dilated window passes the pads");
  }
  return call.Apply(Pool{Pool::Kind::kAverageWithPads, windows}, {call.input()});
}

template <Reduction kReduction>
Result GlobalPool(Call& call) {
  return call.Reduce(call.input(), kReduction, Iota(2, call.rank(call.input())));
}

constexpr Operator kOperators[] = {
    {"AveragePool", AveragePool, "x", WINDOW_ATTRIBUTES "ceil_mode:int count_include_pad:int"},
    {"Conv", Convolution, "xw|w", WINDOW_ATTRIBUTES "group:int"},
    {"ConvTranspose", ConvTranspose, "xw|w",
     WINDOW_ATTRIBUTES "group:int output_padding:ints output_shape:ints"},
    {"GlobalAveragePool", GlobalPool<Reduction::kMean>},
    {"GlobalMaxPool", GlobalPool<Reduction::kMax>},
    {"MaxPool", MaxPool, "x", WINDOW_ATTRIBUTES "ceil_mode:int storage_order:int"},
};

}  // namespace

absl::StatusOr<Windows> WindowsOf(const Call& call, const Dims& kernel) {
  ASSIGN_OR_RETURN(const std::vector<Window::Spec> specs, Specs(call, kernel));
  Windows windows;
  for (const Window::Spec& spec : specs) {
    ASSIGN_OR_RETURN(const Window window, Window::Make(spec));
    windows.push_back(window);
  }
  return windows;
}

std::span<const Operator> ConvolutionOperators() { return kOperators; }

}  // namespace convlane::onnx
