// Conv on oneDNN, in FP32 with channels last and no gaps: on a slice of channels, or with channels
// first on one side only, oneDNN drops to its reference code.
#include <algorithm>
#include <string_view>

#include "absl/status/status_macros.h"
#include "kernels/cpu/conv_description.h"
#include "kernels/cpu/depthwise.h"
#include "kernels/cpu/narrow.h"
#include "kernels/cpu/onednn.h"
#include "kernels/cpu/planners.h"
#include "kernels/cpu/taps.h"
#include "kernels/host/loops.h"
#include "kernels/host/parallel.h"

namespace convlane::cpu {
namespace {

using enum Conv::Residual;

// What follows the sums and the bias.
struct Epilogue {
  Activation activation;
  Conv::Residual residual = kNone;
};

// An epilogue, divided between oneDNN and a pass over the result.
struct Fusion {
  dnnl::post_ops post_ops;
  int residual_argument = DNNL_ARG_UNDEF;
  Epilogue rest;
};

Fusion Fuse(const Conv& conv, const Layout& result) {
  Fusion fusion;
  const auto add_residual = [&] {
    fusion.residual_argument =
        DNNL_ARG_ATTR_MULTIPLE_POST_OP(fusion.post_ops.len()) | DNNL_ARG_SRC_1;
    fusion.post_ops.append_binary(dnnl::algorithm::binary_add, result);
  };
  if (conv.residual == kBeforeActivation) add_residual();
  if (const std::optional<Eltwise> eltwise = EltwiseFor(conv.activation)) {
    fusion.post_ops.append_eltwise(eltwise->algorithm, eltwise->alpha, eltwise->beta);
  } else if (conv.activation.kind == Activation::Kind::kRelu) {
    // A ReLU that keeps NaN: x * clip(2^127 x, 0, 1), and then the sign taken off -0. Minus
    // infinity gives NaN too.
    fusion.post_ops.append_eltwise(dnnl::algorithm::eltwise_hardswish, 0x1p127F, 0);
    fusion.post_ops.append_eltwise(dnnl::algorithm::eltwise_abs, 0, 0);
  } else if (conv.activation.kind != Activation::Kind::kNone) {
    fusion.rest = {conv.activation, conv.residual == kAfterActivation ? kAfterActivation : kNone};
    return fusion;
  }
  if (conv.residual == kAfterActivation) add_residual();
  return fusion;
}

// Finishes `count` of the result's values, from `first` on.
void FinishRun(const Epilogue& epilogue, const Step& step, const Bindings& bindings, int64_t first,
               int64_t count) {
  float* values = bindings.Address<float>(step.output()) + first;
  const auto add_residual = [&] {
    const float* residual = bindings.Address<float>(step.input(Conv::kResidual)) + first;
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) values[i] += residual[i];
  };
  if (epilogue.residual == kBeforeActivation) add_residual();
  host::ActivateRows({values}, {.columns = static_cast<int>(count)}, epilogue.activation);
  if (epilogue.residual == kAfterActivation) add_residual();
}

void Finish(const Epilogue& epilogue, const Step& step, const Bindings& bindings) {
  if (epilogue.activation.kind == Activation::Kind::kNone && epilogue.residual == kNone) return;
  const int64_t count = step.output().view.elements();
  // Runs start on cache lines, and the second pass over one finds it in the first-level cache.
  constexpr int64_t kRun = host::kTileElements;
  host::ParallelFor(CeilDiv(count, kRun), count, [&](int64_t begin, int64_t end) {
    for (int64_t first = begin * kRun; first < end * kRun; first += kRun) {
      FinishRun(epilogue, step, bindings, first, std::min(kRun, count - first));
    }
  });
}

bool PrefersOwnDepthwise(const Step& step, const Conv& conv, const Fusion& fusion,
                         const ConvDescription& description) {
  if (conv.windows.size() > 2 || conv.groups == 1 || step.input().view.shape[1] != conv.groups ||
      step.output().view.shape[1] != conv.groups) {
    return false;
  }
  // Ours is slower on one core, but needs no second pass. On a Sapphire Rapids Xeon that about
  // breaks even on MobileNetV2 with 4 threads, and saves a tenth of its time with 16.
  constexpr int kManyThreads = 8;
  const bool second_pass = fusion.rest.activation.kind != Activation::Kind::kNone;
  if (second_pass && host::TeamSize() >= kManyThreads) return true;
  return std::string_view(description.impl_info_str()).find("_dw") == std::string_view::npos;
}

Task PlanOwnDepthwise(const Step& step, const Conv& conv) {
  const Window rows = conv.windows.size() == 2 ? conv.windows[0] : *Window::Make({.in = 1});
  const auto run = [=](const Bindings& bindings) {
    const host::FlushSubnormals flush;
    RunDepthwise({.rows = rows,
                  .columns = conv.windows.back(),
                  .images = step.input().view.shape[0],
                  .channels = conv.groups,
                  .x = bindings.Address<float>(step.input()),
                  .weights = reinterpret_cast<const float*>(bindings.packed[0]),
                  .bias = bindings.Address<float>(step.input(Conv::kBias)),
                  .result = bindings.Address<float>(step.output())},
                 [&](int64_t first, int64_t count) {
                   FinishRun({conv.activation, conv.residual}, step, bindings, first, count);
                 });
    return absl::OkStatus();
  };
  Operand weights = step.input(Conv::kWeights);
  weights.view = *weights.view.Reshaped({conv.groups, weights.view.elements() / conv.groups});
  const View channels_last = {.shape = weights.view.shape, .strides = {1, conv.groups}};
  Task task = TaskFor(step, {"depthwise", run});
  task.packings = {PackingOf(weights, LayoutOf(channels_last))};
  return task;
}

Task PlanNarrow(const Step& step, const Conv& conv) {
  const auto run = [=](const Bindings& bindings) {
    const host::FlushSubnormals flush;
    const View& result = step.output().view;
    RunNarrow(conv,
              {.rows = result.elements() / result.shape[1] / result.shape.back(),
               .in_channels = static_cast<int>(step.input().view.shape[1]),
               .out_channels = static_cast<int>(result.shape[1]),
               .x = bindings.Address<float>(step.input()),
               .weights = reinterpret_cast<const float*>(bindings.packed[0]),
               .bias = bindings.Address<float>(step.input(Conv::kBias)),
               .result = bindings.Address<float>(step.output())},
              [&](int64_t first, int64_t count) {
                FinishRun({conv.activation, conv.residual}, step, bindings, first, count);
              });
    return absl::OkStatus();
  };
  const Operand& weights = step.input(Conv::kWeights);
  Task task = TaskFor(step, {"narrow", run});
  task.packings = {PackingOf(weights, LayoutOf(View::Dense(weights.view.type())))};
  return task;
}

Task PlanUpTo3d(Program& program, const Step& step, const Conv& conv) {
  const Operand weights = Grouped(step.input(Conv::kWeights), conv.groups);
  const Fusion fusion = Fuse(conv, ImageLayout(step.output().view));
  const ConvDescription description =
      DescribeConv(conv.windows, step.input().view, weights.view,
                   LayoutOf(View::Dense(step.input(Conv::kBias).view.type())), step.output().view,
                   Attributes(fusion.post_ops));
  if (PrefersOwnDepthwise(step, conv, fusion, description)) return PlanOwnDepthwise(step, conv);
  const Primitive primitive(description, program);
  const auto run = [=](const Bindings& bindings) -> absl::Status {
    const bool adds = fusion.residual_argument != DNNL_ARG_UNDEF;
    RETURN_IF_ERROR(
        primitive.Run({{DNNL_ARG_SRC, bindings.Address(step.input())},
                       {DNNL_ARG_WEIGHTS, bindings.packed[0]},
                       {DNNL_ARG_BIAS, bindings.Address(step.input(Conv::kBias))},
                       {DNNL_ARG_DST, bindings.Address(step.output())},
                       {fusion.residual_argument,
                        adds ? bindings.Address(step.input(Conv::kResidual)) : nullptr}},
                      bindings));
    Finish(fusion.rest, step, bindings);
    return absl::OkStatus();
  };
  Task task = primitive.TaskFor(step, run);
  task.packings = {PackingOf(weights, description.weights_desc())};
  return task;
}

// One position of the first spatial axis, without that axis.
Operand Slab(Operand operand, int64_t position) {
  View& view = operand.view;
  view = view.Sliced(2, position, 1);
  view.shape.erase(view.shape.begin() + 2);
  view.strides.erase(view.strides.begin() + 2);
  return operand;
}

Operand ImageSlab(const Operand& operand, int64_t image, int64_t position) {
  return Slab({operand.buffer, operand.view.Sliced(0, image, 1)}, position);
}

absl::Status SumSlabs(const Primitive& primitive, const Step& step, const Window& outer,
                      const Bindings& bindings) {
  const host::Array result = Bind(step.output(), bindings);
  host::Array bias = Bind(step.input(Conv::kBias), bindings);
  bias.view = *bias.view.Reshaped({result.view.shape[1], 1, 1, 1, 1});
  host::CopyArray(result, bias.BroadcastTo(result.view.shape));
  for (int64_t image = 0; image < result.view.shape[0]; ++image) {
    for (int out = 0; out < outer.out(); ++out) {
      const Range taps = TapsInside(outer, out);
      for (int64_t tap = taps.begin; tap < taps.end; ++tap) {
        const int64_t in = InputOf(outer, out, tap);
        RETURN_IF_ERROR(
            primitive.Run({{DNNL_ARG_SRC, bindings.Address(ImageSlab(step.input(), image, in))},
                           {DNNL_ARG_WEIGHTS, bindings.packed[tap]},
                           {DNNL_ARG_DST, bindings.Address(ImageSlab(step.output(), image, out))}},
                          bindings));
      }
    }
  }
  return absl::OkStatus();
}

// Each tap of the first spatial axis adds a 3-D convolution to the bias.
Task Plan4d(Program& program, const Step& step, const Conv& conv) {
  const auto weights = [&](int tap) {
    return Grouped(Slab(step.input(Conv::kWeights), tap), conv.groups);
  };
  dnnl::post_ops accumulate;
  accumulate.append_sum();
  const ConvDescription description = DescribeConv(
      std::span(conv.windows).subspan(1), ImageSlab(step.input(), 0, 0).view, weights(0).view,
      Layout(), ImageSlab(step.output(), 0, 0).view, Attributes(accumulate));
  const Primitive primitive(description, program);
  const auto run = [=](const Bindings& bindings) -> absl::Status {
    RETURN_IF_ERROR(SumSlabs(primitive, step, conv.windows[0], bindings));
    Finish({conv.activation, conv.residual}, step, bindings);
    return absl::OkStatus();
  };
  Task task = primitive.TaskFor(step, run);
  for (int tap = 0; tap < conv.windows[0].taps(); ++tap) {
    task.packings.push_back(PackingOf(weights(tap), description.weights_desc()));
  }
  return task;
}

}  // namespace

std::optional<View> RestageConv(const View& view) {
  if (view.rank() == 1) return std::nullopt;  // Scales and zero points.
  const int64_t channels = view.shape[1];
  const std::optional<int64_t> pixel_stride = view.PixelStride();
  const bool gapless = pixel_stride && (*pixel_stride == channels || view.elements() == channels);
  const DType dtype = IsFloat(view.dtype) ? DType::kFloat32 : view.dtype;
  if (view.dtype == dtype && gapless) return std::nullopt;
  return View::ChannelsLast(view.type().WithDType(dtype));
}

absl::StatusOr<Task> PlanConv(Program& program, const Step& step) {
  if (step.input().view.dtype == DType::kUint8) return PlanIntegerConv(program, step);
  const Conv& conv = std::get<Conv>(step.op());
  Task task;
  RETURN_IF_ERROR(Catching([&] {
    if (IsNarrow(conv, step.input().view.shape[1], step.output().view.shape[1])) {
      task = PlanNarrow(step, conv);
    } else {
      task = (conv.windows.size() < 4 ? PlanUpTo3d : Plan4d)(program, step, conv);
    }
  }));
  task.reads.erase(task.reads.begin() + Conv::kWeights);
  return task;
}

}  // namespace convlane::cpu
