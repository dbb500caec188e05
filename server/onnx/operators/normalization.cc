// Normalisations and softmax. What is built from several steps is computed in FP32.
#include "server/onnx/operator.h"

namespace convlane::onnx {
namespace {

using enum Function;

Result Wide(Call& call, int index = 0) { return call.Convert(call.input(index), DType::kFloat32); }
Result Narrowed(Call& call, const Result& y) { return call.Convert(y, call.dtype(call.input())); }
float Epsilon(const Call& call) { return call.Float("epsilon", 1e-5F); }

absl::Status CheckChannelAxis(const Call& call) {
  if (call.rank(call.input()) >= 2) return absl::OkStatus();
  return Invalid("the input ", ToString(call.shape(call.input())), " has no channel axis");
}

// `values`, of which there is one for each channel, shaped to broadcast against the input.
Result PerChannel(Call& call, const Result& values) {
  Dims shape(call.rank(call.input()) - 1, 1);
  shape[0] = call.dim(call.input(), 1);
  return call.Reshape(values, shape);
}

// With the input's own statistics. PyTorch standardises weights so (NFNet, BiT).
Result TrainingBatchNormalization(Call& call) {
  RETURN_IF_ERROR(CheckChannelAxis(call));
  if (call.Int("spatial", 1) == 0) return Unsupported("training mode needs spatial 1");
  const Dims axes = Joined({{0}, Iota(2, call.rank(call.input()))});
  if (call.wants(1) || call.wants(2)) {
    const float momentum = call.Float("momentum", 0.9F);
    const auto updated = [&](int input, const Result& statistic) {
      const Result now = call.Reshape(statistic, call.shape(call.input(input)));
      const Result kept = call.Map(kMul, {call.input(input), call.Scalar(momentum)});
      return call.Map(kMulAdd, {now, call.Scalar(1 - momentum), kept});
    };
    const Result x = Wide(call);
    const Result mean = call.Reduce(x, Reduction::kMean, axes);
    const Result centred = call.Map(kSub, {x, mean});
    call.SetOutput(1, updated(3, mean));
    call.SetOutput(
        2, updated(4, call.Reduce(call.Map(kMul, {centred, centred}), Reduction::kMean, axes)));
  }
  return call.Apply(Normalize{axes, Epsilon(call)}, {call.input(), PerChannel(call, call.input(1)),
                                                     PerChannel(call, call.input(2))});
}

Result BatchNormalization(Call& call) {
  // Before opset 14, the further outputs ask for training mode, whether or not they are read.
  if (call.opset() < 14 ? call.output_count() > 1 : call.Int("training_mode") != 0) {
    return TrainingBatchNormalization(call);
  }
  const Result deviation =
      call.Map(kSqrt, {call.Map(kAdd, {Wide(call, 4), call.Scalar(Epsilon(call))})});
  Result scale = call.Map(kDiv, {Wide(call, 1), deviation});
  Result shift = call.Map(kSub, {Wide(call, 2), call.Map(kMul, {Wide(call, 3), scale})});
  // With spatial 0, the statistics already have the shape of a whole frame.
  if (call.rank(call.input()) >= 2 && call.rank(call.input(1)) == 1) {
    scale = PerChannel(call, scale);
    shift = PerChannel(call, shift);
  }
  return call.Map(kAdd, {call.Map(kMul, {call.input(), scale}), shift});
}

Result InstanceNormalization(Call& call) {
  RETURN_IF_ERROR(CheckChannelAxis(call));
  return call.Apply(
      Normalize{Iota(2, call.rank(call.input())), Epsilon(call)},
      {call.input(), PerChannel(call, call.input(1)), PerChannel(call, call.input(2))});
}

Result GroupNormalization(Call& call) {
  RETURN_IF_ERROR(CheckChannelAxis(call));
  const Dims shape = call.shape(call.input());
  const int64_t groups = call.Int("num_groups");
  if (groups < 1 || shape[1] % groups != 0) {
    return Invalid("num_groups is ", groups, "; it must divide the ", shape[1], " channels");
  }
  const Dims grouped = Joined({{shape[0], groups, shape[1] / groups}, Part(shape, 2)});
  Dims affine(shape.size(), 1);
  affine[0] = groups;
  affine[1] = call.elements(call.input(1)) / groups;  // Opset 18 has one value for each group.
  const Result y =
      call.Apply(Normalize{Iota(2, std::ssize(grouped)), Epsilon(call)},
                 {call.Reshape(call.input(), grouped), call.Reshape(call.input(1), affine),
                  call.Reshape(call.input(2), affine)});
  return call.Reshape(y, shape);
}

// 1 / sqrt(mean(x * x) + epsilon)
Result InverseRootMeanSquare(Call& call, const Result& x, const Dims& axes) {
  const Result mean = call.Reduce(call.Map(kMul, {x, x}), Reduction::kMean, axes);
  const Result root = call.Map(kSqrt, {call.Map(kAdd, {mean, call.Scalar(Epsilon(call))})});
  return call.Map(kReciprocal, {root});
}

Result LayerNormalization(Call& call) {
  ASSIGN_OR_RETURN(const int axis, call.Axis(-1));
  const Dims axes = Iota(axis, call.rank(call.input()));
  if (call.wants(1) || call.wants(2)) {
    const Result x = Wide(call);
    const Result mean = call.Reduce(x, Reduction::kMean, axes);
    call.SetOutput(1, mean);
    call.SetOutput(2, InverseRootMeanSquare(call, call.Map(kSub, {x, mean}), axes));
  }
  const Result bias = call.has_input(2) ? call.input(2) : call.Scalar(0);
  return call.Apply(Normalize{axes, Epsilon(call)}, {call.input(), call.input(1), bias});
}

Result RmsNormalization(Call& call) {
  ASSIGN_OR_RETURN(const int axis, call.Axis(-1));
  const Result x = Wide(call);
  const Result factor = InverseRootMeanSquare(call, x, Iota(axis, call.rank(call.input())));
  return Narrowed(call, call.Map(kMul, {call.Map(kMul, {x, factor}), call.input(1)}));
}

Result LpNormalization(Call& call) {
  ASSIGN_OR_RETURN(const int axis, call.Axis(-1));
  const Result x = Wide(call);
  const bool squares = call.Int("p", 2) == 2;
  Result norm =
      call.Reduce(squares ? call.Map(kMul, {x, x}) : call.Map(kAbs, {x}), Reduction::kSum, {axis});
  if (squares) norm = call.Map(kSqrt, {norm});
  // A vector of zeros stays so.
  norm = call.Map(kWhere, {call.Map(kEqual, {norm, call.Scalar(0)}), call.Scalar(1), norm});
  return Narrowed(call, call.Map(kDiv, {x, norm}));
}

// The sum over neighbouring channels is a pool, with the channels as its rows.
Result Lrn(Call& call) {
  RETURN_IF_ERROR(CheckChannelAxis(call));
  const Dims shape = call.shape(call.input());
  const int64_t size = std::max<int64_t>(call.Int("size"), 0);
  const int64_t pixels = Product(Part(shape, 2));
  ASSIGN_OR_RETURN(
      const Window channels,
      Window::Make(
          {.in = shape[1], .taps = size, .pad_before = (size - 1) / 2, .pad_after = size / 2}));
  ASSIGN_OR_RETURN(const Window across, Window::Make({.in = pixels}));
  const Result x = Wide(call);
  const Result squares = call.Reshape(call.Map(kMul, {x, x}), {shape[0], 1, shape[1], pixels});
  const Result mean = call.Apply(Pool{Pool::Kind::kAverageWithPads, {channels, across}}, {squares});
  const Result base =
      call.Map(kMulAdd, {call.Reshape(mean, shape), call.Scalar(call.Float("alpha", 1e-4F)),
                         call.Scalar(call.Float("bias", 1))});
  const Result factor = call.Map(kPow, {base, call.Scalar(-call.Float("beta", 0.75F))});
  return Narrowed(call, call.Map(kMul, {x, factor}));
}

template <bool kLogarithm>
Result SoftmaxOf(Call& call) {
  const bool flattens = call.opset() < 13;  // It then covers every axis from `axis` on.
  ASSIGN_OR_RETURN(const int axis, call.Axis(flattens ? 1 : -1));
  if (call.elements(call.input()) == 0) return call.input();
  const Dims shape = call.shape(call.input());
  const Dims rows = flattens ? Joined({Part(shape, 0, axis), {Product(Part(shape, axis))}}) : shape;
  return call.Reshape(call.Apply(Softmax{axis, kLogarithm}, {call.Reshape(call.input(), rows)}),
                      shape);
}

constexpr Operator kOperators[] = {
    {"BatchNormalization", BatchNormalization, "xxxxx",
     "epsilon:float momentum:float spatial:int training_mode:int", 3},
    {"GroupNormalization", GroupNormalization, "xxx",
     "num_groups:int epsilon:float stash_type:int"},
    {"InstanceNormalization", InstanceNormalization, "xxx", "epsilon:float"},
    {"LRN", Lrn, "x", "size:int alpha:float beta:float bias:float"},
    {"LayerNormalization", LayerNormalization, "xx|x", "axis:int epsilon:float stash_type:int", 3},
    {"LogSoftmax", SoftmaxOf<true>, "x", "axis:int"},
    {"LpNormalization", LpNormalization, "x", "axis:int p:1|2"},
    {"RMSNormalization", RmsNormalization, "xx", "axis:int epsilon:float stash_type:int"},
    {"Softmax", SoftmaxOf<false>, "x", "axis:int"},
};

}  // namespace

std::span<const Operator> NormalizationOperators() { return kOperators; }

}  // namespace convlane::onnx
