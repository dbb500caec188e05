// Elementwise steps that end in tanh, GELU or Mish. glibc 2.28 has no vector tanh or erf, so host
// loops do what comes first, and oneDNN then does that function in place.
#include <vector>

#include "absl/status/status_macros.h"
#include "kernels/cpu/onednn.h"
#include "kernels/cpu/planners.h"
#include "kernels/host/loops.h"

namespace convlane::cpu {
namespace {

struct Split {
  Function first;
  Eltwise last;
};

std::optional<Split> SplitOf(const Step& step) {
  using enum Activation::Kind;
  const auto* op = std::get_if<Elementwise>(&step.op());
  if (op == nullptr) return std::nullopt;
  const Activation::Kind kind = op->activation.kind;
  if (kind == kGelu || kind == kGeluTanh || kind == kTanh) {
    return Split{op->function, *EltwiseFor(op->activation)};
  }
  if (kind == kNone && op->function == Function::kMish) {
    return Split{Function::kIdentity, {dnnl::algorithm::eltwise_mish}};
  }
  return std::nullopt;
}

}  // namespace

bool IsTranscendental(const Step& step) { return SplitOf(step).has_value(); }

std::optional<View> RestageTranscendental(const View& result) {
  if (result.dtype == DType::kFloat32 && Coalesce({result})[0].IsDense()) return std::nullopt;
  View staged = host::Compacted(result);
  staged.dtype = DType::kFloat32;
  return staged;
}

absl::StatusOr<Task> PlanTranscendental(Program& program, const Step& step) {
  const Split split = *SplitOf(step);
  Task task;
  RETURN_IF_ERROR(Catching([&] {
    const Layout flat = LayoutOf({.shape = {step.output().view.elements()}, .strides = {1}});
    const Primitive primitive(
        dnnl::eltwise_forward::primitive_desc(Engine(), dnnl::prop_kind::forward_inference,
                                              split.last.algorithm, flat, flat, split.last.alpha,
                                              split.last.beta, Attributes()),
        program);
    const auto run = [=](const Bindings& bindings) {
      std::vector<host::Array> inputs;
      for (const Operand& input : step.inputs()) inputs.push_back(Bind(input, bindings));
      const host::Array result = Bind(step.output(), bindings);
      host::Compute(Elementwise{split.first}, inputs, {&result, 1});
      return primitive.Run({{DNNL_ARG_SRC, result.data()}, {DNNL_ARG_DST, result.data()}},
                           bindings);
    };
    task = primitive.TaskFor(step, run);
  }));
  return task;
}

}  // namespace convlane::cpu
