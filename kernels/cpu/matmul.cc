// MatMul on oneDNN, in FP32.
#include <algorithm>
#include <string_view>

#include "absl/status/status_macros.h"
#include "kernels/cpu/onednn.h"
#include "kernels/cpu/planners.h"

namespace convlane::cpu {
namespace {

// oneDNN broadcasts a batch axis of size 1. It reads the strides of such axes, so they are set to
// what they would be if the axes lay outside those that follow them.
View Unbroadcast(View view) {
  int64_t extent = 1;
  for (int axis = view.rank() - 1; axis >= 0; --axis) {
    if (axis < view.rank() - 2 && view.strides[axis] == 0) view.shape[axis] = 1;
    if (view.shape[axis] == 1) view.strides[axis] = extent;
    extent = std::max(extent, view.shape[axis] * view.strides[axis]);
  }
  return view;
}

// Matrices with adjacent rows or adjacent columns, and no element shown twice.
bool IsPlain(const View& given) {
  const View view = Unbroadcast(given);
  const View sorted = Coalesce({view})[0];
  for (int axis = 0; axis < sorted.rank(); ++axis) {
    const int64_t inner =
        axis + 1 < sorted.rank() ? sorted.shape[axis + 1] * sorted.strides[axis + 1] : 1;
    if (sorted.strides[axis] < inner) return false;
  }
  return view.dtype == DType::kFloat32 &&
         (view.strides.back() == 1 || view.strides[view.rank() - 2] == 1);
}

// Empty if oneDNN does not take the operands as they are.
dnnl::matmul::primitive_desc Describe(const Step& step, bool packs) {
  const View b = Unbroadcast(step.input(1).view);
  return {Engine(),
          LayoutOf(Unbroadcast(step.input(0).view)),
          packs ? AnyLayout(b.shape) : LayoutOf(b),
          LayoutOf(Unbroadcast(step.output().view)),
          Attributes(),
          /*allow_empty=*/true};
}

bool RunsFastAsItIs(const Step& step) {
  const View& result = step.output().view;
  if (!IsPlain(step.input(0).view) || !IsPlain(step.input(1).view) || !IsPlain(result) ||
      Unbroadcast(result).strides.back() != 1) {
    return false;
  }
  bool fast = false;
  Catching([&] {
    const auto description = Describe(step, false);
    fast = description && !std::string_view(description.impl_info_str()).starts_with("ref");
  }).IgnoreError();
  return fast;
}

}  // namespace

std::optional<View> RestageMatMul(const Step& step, const View& view) {
  if ((view.dtype == DType::kFloat32 && view.IsDense()) || RunsFastAsItIs(step))
    return std::nullopt;
  return View::Dense(view.type().WithDType(DType::kFloat32));
}

absl::StatusOr<Task> PlanMatMul(Program& program, const Step& step) {
  const Operand& b = step.input(1);
  const bool packs = program.buffers[b.buffer].role == Buffer::Role::kConstant;
  Task task;
  RETURN_IF_ERROR(Catching([&] {
    const auto description = Describe(step, packs);
    const Primitive primitive(description, program);
    const auto run = [=](const Bindings& bindings) {
      return primitive.Run({{DNNL_ARG_SRC, bindings.Address(step.input(0))},
                            {DNNL_ARG_WEIGHTS, packs ? bindings.packed[0] : bindings.Address(b)},
                            {DNNL_ARG_DST, bindings.Address(step.output())}},
                           bindings);
    };
    task = primitive.TaskFor(step, run);
    if (packs) {
      task.reads.pop_back();
      task.packings = {PackingOf({b.buffer, Unbroadcast(b.view)}, description.weights_desc())};
    }
  }));
  return task;
}

}  // namespace convlane::cpu
