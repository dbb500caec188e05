#include "kernels/cudnn/lowering.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"
#include "kernels/cuda/common/views.h"
#include "kernels/ops/arithmetic.h"

namespace convlane::cudnn {
namespace {

constexpr int kMostAxes = 3;
// cuDNN 9.19 accepted a max pool of 326 taps and then made an illegal access, which ends the
// process.
constexpr int kMostPoolTaps = 32;

bool Takes(const Conv& conv, const Step& step) {
  // The bare convolution would store its sums as FP16, where they may overflow.
  const bool widens =
      step.input().view.dtype == DType::kFloat16 && step.output().view.dtype == DType::kFloat32;
  return conv.windows.size() <= kMostAxes && conv.weight_exponent == 0 && !widens;
}

bool Takes(const Filter& filter, const Step&) { return filter.border == Border::kZero; }

bool Takes(const Pool& pool, const Step& step) {
  const auto fits = [&](const Window& window) {
    // cuDNN would count what lies past the declared padding as padding too.
    const bool miscounts =
        pool.kind == Pool::Kind::kAverageWithPads && window.overhang() > window.pad_after();
    return window.dilation() == 1 && !miscounts &&
           std::max(window.taps(), window.stride()) <= kMostPoolTaps &&
           std::max(window.pad_before(), window.pad_after()) < window.taps();
  };
  return pool.kind != Pool::Kind::kMin && IsFloat(step.input().view.dtype) &&
         pool.windows.size() <= kMostAxes && std::ranges::all_of(pool.windows, fits);
}

bool Takes(const MatMul&, const Step& step) {
  return step.input(0).view.dtype == step.input(1).view.dtype;
}

// Its fused attention has no bias, and no FP32.
bool Takes(const Attention& op, const Step& step) {
  const auto fits = [](const Operand& operand) {
    return operand.view.rank() == 4 && operand.view.dtype == DType::kFloat16 &&
           cuda::HasAlignedRows(operand.view);
  };
  return op.bias == Attention::Bias::kNone && fits(step.output()) &&
         std::ranges::all_of(step.inputs(), fits);
}

bool Takes(const auto&, const Step&) { return false; }

bool IsAligned(const View& view) { return view.offset * SizeOf(view.dtype) % kAlignmentBytes == 0; }

bool LiesAs(const View& view, const View& model) {
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.shape[axis] > 1 && view.strides[axis] != model.strides[axis]) return false;
  }
  return view.dtype == model.dtype && IsAligned(view);
}

View ColumnMajor(const TensorType& type) {
  View view = View::Dense(type);
  view.strides[type.rank() - 2] = 1;
  view.strides[type.rank() - 1] = type.dim(type.rank() - 2);
  return view;
}

// The view that cuDNN gets for one of the step's operands.
View Model(const Step& step, const View& view, bool is_output) {
  const TensorType type = view.type();
  if (std::holds_alternative<Attention>(step.op())) return view;
  if (std::holds_alternative<MatMul>(step.op())) {
    const bool keeps_order = !is_output && !view.IsDense() && LiesAs(view, ColumnMajor(type));
    return keeps_order ? ColumnMajor(type) : View::Dense(type);
  }
  if (!std::holds_alternative<Filter>(step.op())) return View::ChannelsLast(type);
  // In FP32, for cuDNN's taps are of the image's type. Planes stay planes.
  const TensorType fp32 = type.WithDType(DType::kFloat32);
  return step.input().view.IsDense() ? View::Dense(fp32) : View::ChannelsLast(fp32);
}

// cuDNN has few engines for one axis, so that becomes two with a height of 1.
View Lifted(View view) {
  if (view.rank() > 3) return view;
  view.strides.insert(view.strides.begin() + 2, view.shape[2] * view.strides[2]);
  view.shape.insert(view.shape.begin() + 2, 1);
  return view;
}

View ChannelsLast(DType dtype, const Dims& shape) {
  return Lifted(View::ChannelsLast(TensorType::Make(dtype, shape).value()));
}

View Image(const Step& step, const Operand& operand) {
  return Lifted(Model(step, operand.view, false));
}

Sweep SweepOf(const Windows& windows) {
  Sweep sweep;
  if (windows.size() == 1) sweep = {{1}, {1}, {1}, {0}, {0}};
  for (const Window& window : windows) {
    sweep.taps.push_back(window.taps());
    sweep.strides.push_back(window.stride());
    sweep.dilations.push_back(window.dilation());
    sweep.pads_before.push_back(window.pad_before());
    sweep.pads_after.push_back(std::max(window.pad_after(), window.overhang()));
  }
  return sweep;
}

// A constant [K or 1, C, taps...] as `view`, which is channels-last.
Packing PackingAs(const Operand& constant, const View& view) {
  const auto pack = [view](std::span<const Tensor> constants, std::span<std::byte> packed) {
    const std::span<const float> values = constants[0].values<float>();
    const int64_t channels = view.shape[1];
    const int64_t row_length = view.elements() / view.shape[0];
    const int64_t taps = row_length / channels;
    VisitDType(view.dtype, [&]<class T>(T) {
      T* to = reinterpret_cast<T*>(packed.data());
      for (int64_t row = 0; row < view.shape[0]; ++row) {
        const float* from = &values[row * row_length % values.size()];
        for (int64_t tap = 0; tap < taps; ++tap) {
          for (int64_t c = 0; c < channels; ++c) *to++ = static_cast<T>(from[c * taps + tap]);
        }
      }
    });
    return absl::OkStatus();
  };
  return {.format = absl::StrCat("cudnn ", ToString(view.type())),
          .constants = {constant.buffer},
          .bytes = view.type().bytes(),
          .pack = pack};
}

// False for what cuDNN does badly: its tanh is only good to 1e-5 in some engines, and gives NaN for
// large inputs in another (9.19).
bool Activate(Graph& graph, Graph::Id& x, const Activation& activation) {
  using enum Activation::Kind;
  const auto hard_sigmoid = [&](float alpha, float beta) {
    const Graph::Id scaled = graph.Apply(CUDNN_POINTWISE_MUL, x, graph.Scalar(alpha));
    const Graph::Id shifted = graph.Apply(CUDNN_POINTWISE_ADD, scaled, graph.Scalar(beta));
    return graph.Apply(CUDNN_POINTWISE_RELU_FWD, shifted, {}, {.high = 1});
  };
  const auto ramp = [&](const Ramp& shape) {
    return graph.Apply(CUDNN_POINTWISE_RELU_FWD, x, {}, shape);
  };
  const auto& [kind, alpha, beta] = activation;
  // clang-format off
  switch (kind) {
    case kNone:        break;
    case kRelu:        x = ramp({}); break;
    case kClip:        x = ramp({.low = alpha, .high = beta}); break;
    case kLeakyRelu:   x = ramp({.slope_below = alpha}); break;
    case kSigmoid:     x = graph.Apply(CUDNN_POINTWISE_SIGMOID_FWD, x); break;
    case kSilu:        x = graph.Apply(CUDNN_POINTWISE_SWISH_FWD, x); break;
    case kHardSigmoid: x = hard_sigmoid(alpha, beta); break;
    case kHardSwish:   x = graph.Apply(CUDNN_POINTWISE_MUL, hard_sigmoid(1.0F / 6, 0.5F), x); break;
    case kGelu:        x = graph.Apply(CUDNN_POINTWISE_GELU_FWD, x); break;
    case kGeluTanh:
    case kTanh:        return false;
  }
  // clang-format on
  return true;
}

// Most engines take only equal pads. Raising them by whole strides gives more outputs, among
// which are the ones wanted.
void LowerBare(const Step& step, const Windows& windows, const View& weights, Lowering& lowering) {
  Sweep sweep = SweepOf(windows);
  Dims shape = step.output().view.shape;
  Dims skipped(windows.size());
  for (size_t axis = 0; axis < windows.size(); ++axis) {
    const Window& window = windows[axis];
    const int64_t stride = window.stride();
    skipped[axis] = CeilDiv(std::max<int64_t>(window.overhang() - window.pad_before(), 0), stride);
    const int64_t pad = window.pad_before() + skipped[axis] * stride;
    const size_t at = sweep.taps.size() - windows.size() + axis;
    sweep.pads_before[at] = sweep.pads_after[at] = pad;
    shape[axis + 2] = (window.in() + 2 * pad - window.span()) / stride + 1;
  }
  const absl::StatusOr<TensorType> type = TensorType::Make(weights.dtype, shape);
  if (!type.ok()) return;

  Sums& sums = lowering.sums;
  sums.wanted = sums.whole = Model(step, View::Dense(*type), true);
  for (int axis = 0; axis < std::ssize(windows); ++axis) {
    sums.wanted = sums.wanted.Sliced(axis + 2, skipped[axis], windows[axis].out());
  }
  Graph& graph = lowering.bare.emplace();
  const Graph::Id x = graph.Input(0, Image(step, step.input()));
  graph.Convolve(x, graph.Packed(0, weights), sweep, Lifted(sums.whole));
  graph.Store(weights.dtype);
}

Lowering Lower(const Conv& conv, const Step& step) {
  const DType dtype = step.input().view.dtype;
  const View weights = ChannelsLast(dtype, step.input(Conv::kWeights).view.shape);
  Dims bias_shape(weights.rank(), 1);
  bias_shape[1] = weights.shape[0];
  const View bias = ChannelsLast(dtype, bias_shape);
  Lowering lowering{.packings = {PackingAs(step.input(Conv::kWeights), weights),
                                 PackingAs(step.input(Conv::kBias), bias)}};
  LowerBare(step, conv.windows, weights, lowering);

  // The residual comes before the bias, as in the pattern of cuDNN's precompiled engines.
  Graph graph;
  Graph::Id x = graph.Input(Conv::kX, Image(step, step.input()));
  x = graph.Convolve(x, graph.Packed(0, weights), SweepOf(conv.windows),
                     Image(step, step.output()));
  const auto add_residual = [&](Conv::Residual place) {
    if (conv.residual != place) return;
    const View residual = Image(step, step.input(Conv::kResidual));
    x = graph.Apply(CUDNN_POINTWISE_ADD, x, graph.Input(Conv::kResidual, residual));
  };
  add_residual(Conv::Residual::kBeforeActivation);
  x = graph.Apply(CUDNN_POINTWISE_ADD, x, graph.Packed(1, bias));
  if (!Activate(graph, x, conv.activation)) return lowering;
  add_residual(Conv::Residual::kAfterActivation);
  graph.Store(step.output().view.dtype);
  lowering.whole = std::move(graph);
  return lowering;
}

// As a depthwise convolution.
Lowering Lower(const Filter&, const Step& step) {
  const Dims& shape = step.input().view.shape;
  const Dims& size = step.input(1).view.shape;
  Windows windows;
  for (const int axis : {1, 2}) {
    const absl::StatusOr<Window> window =
        Window::Make({.in = shape[axis + 1], .taps = size[axis], .auto_pad = AutoPad::kSameLower});
    if (!window.ok()) return {};
    windows.push_back(*window);
  }
  const absl::StatusOr<TensorType> type =
      TensorType::Make(DType::kFloat32, {shape[1], 1, size[1], size[2]});
  if (!type.ok()) return {};
  const View weights = Model(step, View::Dense(*type), false);
  Lowering lowering{.packings = {PackingAs(step.input(1), weights)}};
  LowerBare(step, windows, weights, lowering);
  if (lowering.sums.whole.shape == shape) lowering.whole = std::exchange(lowering.bare, {});
  return lowering;
}

Lowering Lower(const Pool& pool, const Step& step) {
  cudnnResampleMode_t mode = CUDNN_RESAMPLE_MAXPOOL;
  if (pool.kind == Pool::Kind::kAverage) mode = CUDNN_RESAMPLE_AVGPOOL_EXCLUDE_PADDING;
  if (pool.kind == Pool::Kind::kAverageWithPads) mode = CUDNN_RESAMPLE_AVGPOOL_INCLUDE_PADDING;
  Graph graph;
  graph.Pool(mode, graph.Input(0, Image(step, step.input())), SweepOf(pool.windows),
             Image(step, step.output()));
  graph.Store(step.output().view.dtype);
  return {.whole = std::move(graph)};
}

// With one batch axis.
View Matrices(const View& model) {
  const int last = model.rank() - 1;
  const int64_t size = model.shape[last - 1] * model.shape[last];
  return {.dtype = model.dtype,
          .shape = {model.elements() / size, model.shape[last - 1], model.shape[last]},
          .strides = {size, model.strides[last - 1], model.strides[last]}};
}

Lowering Lower(const MatMul&, const Step& step) {
  Graph graph;
  const Graph::Id a = graph.Input(0, Matrices(Model(step, step.input(0).view, false)));
  const Graph::Id b = graph.Input(1, Matrices(Model(step, step.input(1).view, false)));
  graph.Multiply(a, b, Matrices(Model(step, step.output().view, true)));
  graph.Store(step.output().view.dtype);
  return {.whole = std::move(graph)};
}

// cuDNN checks the strides of axes of size 1 too.
View Heads(View view) {
  for (int axis = 0; axis + 1 < view.rank(); ++axis) {
    if (view.shape[axis] == 1) view.strides[axis] = RoundUp(view.BytesNeeded() / 2, 8);
  }
  return view;
}

Lowering Lower(const Attention& op, const Step& step) {
  Graph graph;
  std::array<Graph::Id, 3> inputs{};
  for (int i = 0; i < std::ssize(inputs); ++i)
    inputs[i] = graph.Input(i, Heads(step.input(i).view));
  graph.Attend(inputs[0], inputs[1], inputs[2], op.scale, Heads(step.output().view));
  graph.Store(DType::kFloat16);
  return {.whole = std::move(graph)};
}

Lowering Lower(const auto&, const Step&) { return {}; }

bool Takes(const Step& step) {
  return std::visit([&](const auto& op) { return Takes(op, step); }, step.op());
}

}  // namespace

std::optional<View> NeededView(const Step& step, bool is_output, int index) {
  if (!Takes(step)) return std::nullopt;
  const View& view = (is_output ? step.output(index) : step.input(index)).view;
  const View model = Model(step, view, is_output);
  return LiesAs(view, model) ? std::nullopt : std::optional(model);
}

Lowering Lower(const Step& step) {
  if (!Takes(step)) return {};
  return std::visit([&](const auto& op) { return Lower(op, step); }, step.op());
}

}  // namespace convlane::cudnn
