// Conv of codes on oneDNN, with the scales, the bias, the activation and the rounding fused.
#include "kernels/cpu/integer_conv.h"

#include "absl/status/status_macros.h"
#include "kernels/cpu/conv_description.h"
#include "kernels/cpu/planners.h"
#include "kernels/ops/primitives/eight_bits.h"

namespace convlane::cpu {
namespace {

// Integer sums are never NaN, so oneDNN's own ReLU and clips will do.
std::optional<Eltwise> EltwiseAfterIntegers(const Activation& activation) {
  using enum dnnl::algorithm;
  switch (activation.kind) {
    case Activation::Kind::kRelu:
      return Eltwise{eltwise_relu};
    case Activation::Kind::kLeakyRelu:
      return Eltwise{eltwise_relu, activation.alpha};
    case Activation::Kind::kClip:
      return Eltwise{eltwise_clip, std::min(activation.alpha, activation.beta), activation.beta};
    case Activation::Kind::kHardSigmoid:
      return Eltwise{eltwise_hardsigmoid, activation.alpha, activation.beta};
    default:
      return EltwiseFor(activation);
  }
}

// Which of a step's inputs a run passes to oneDNN as which argument.
struct Source {
  int id;
  int input;
  std::optional<Layout> layout;  // Unless the primitive's description has it.
};

Task Plan(Program& program, const Step& step, const Conv& conv) {
  const IntegerConvInputs inputs(conv);
  const View& result = step.output().view;
  const auto layout_of = [&](int input) {
    return LayoutOf(View::Dense(step.input(input).view.type()));
  };
  std::vector<Source> sources = {{DNNL_ARG_SRC, Conv::kX}, {DNNL_ARG_BIAS, Conv::kBias}};

  dnnl::post_ops post_ops;
  const auto add_residual = [&] {
    sources.push_back(
        {DNNL_ARG_ATTR_MULTIPLE_POST_OP(post_ops.len()) | DNNL_ARG_SRC_1, Conv::kResidual});
    post_ops.append_binary(dnnl::algorithm::binary_add,
                           ImageLayout(step.input(Conv::kResidual).view));
  };
  if (conv.residual == Conv::Residual::kBeforeActivation) add_residual();
  if (const std::optional<Eltwise> eltwise = EltwiseAfterIntegers(conv.activation)) {
    post_ops.append_eltwise(eltwise->algorithm, eltwise->alpha, eltwise->beta);
  }
  if (conv.residual == Conv::Residual::kAfterActivation) add_residual();

  dnnl::primitive_attr attributes = Attributes(post_ops);
  const auto scale = [&](int argument, int axes_mask, int input) {
    attributes.set_scales_mask(argument, axes_mask);
    sources.push_back({DNNL_ARG_ATTR_SCALES | argument, input, layout_of(input)});
  };
  const auto shift = [&](int argument, int input) {
    attributes.set_zero_points_mask(argument, 0);
    sources.push_back({DNNL_ARG_ATTR_ZERO_POINTS | argument, input, layout_of(input)});
  };
  scale(DNNL_ARG_WEIGHTS, conv.groups > 1 ? 0b11 : 0b1, inputs.scales);
  if (std::ssize(step.inputs()) > inputs.x_zero) shift(DNNL_ARG_SRC, inputs.x_zero);
  if (result.dtype == DType::kUint8) {
    scale(DNNL_ARG_DST, 0, inputs.result_scale);
    shift(DNNL_ARG_DST, inputs.result_zero);
  }

  const Operand weights = Grouped(step.input(Conv::kWeights), conv.groups);
  const ConvDescription description = DescribeConv(conv.windows, step.input().view, weights.view,
                                                   layout_of(Conv::kBias), result, attributes);
  const Primitive primitive(description, program);
  Task task = primitive.TaskFor(step, [=](const Bindings& bindings) {
    std::vector<Primitive::Argument> arguments = {{DNNL_ARG_WEIGHTS, bindings.packed[0]},
                                                  {DNNL_ARG_DST, bindings.Address(step.output())}};
    for (const auto& [id, input, layout] : sources) {
      arguments.push_back({id, bindings.Address(step.input(input)), layout ? &*layout : nullptr});
    }
    return primitive.Run(arguments, bindings);
  });
  task.packings = {PackingOf(weights, description.weights_desc())};
  task.reads.erase(task.reads.begin() + Conv::kWeights);
  return task;
}

}  // namespace

int IntegerWeightBits() {
  const auto has = [](dnnl::cpu_isa wanted) {
    const auto features = static_cast<unsigned>(wanted);
    return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & features) == features;
  };
  return has(dnnl::cpu_isa::avx2_vnni) || has(dnnl::cpu_isa::avx512_core_vnni) ? 8 : 7;
}

absl::StatusOr<Task> PlanIntegerConv(Program& program, const Step& step) {
  Task task;
  RETURN_IF_ERROR(Catching([&] { task = Plan(program, step, std::get<Conv>(step.op())); }));
  return task;
}

}  // namespace convlane::cpu
