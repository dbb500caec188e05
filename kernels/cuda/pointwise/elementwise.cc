#include "kernels/cuda/pointwise/elementwise.h"

#include <algorithm>
#include <cstdlib>
#include <optional>

#include "kernels/cuda/common/tasks.h"
#include "kernels/cuda/common/views.h"

namespace convlane::cuda {
namespace {

constexpr int kViews = 2 + ElementwiseParams::kMaxInputs;
// From this many values on, sharing index arithmetic among lanes is worth having fewer threads.
constexpr int64_t kManyValues = 1 << 17;

// A thread's lanes lie `step` apart along `axis` of the coalesced views.
struct LaneAxis {
  int axis;
  int64_t step;
};

// For operands that have no packs in common.
std::optional<LaneAxis> StridedLanes(const std::vector<View>& views) {
  const Dims& shape = views[0].shape;
  const int last = views[0].rank() - 1;
  // A transposed input is read in whole sectors, while adjacent threads write adjacent values.
  for (const View& view : views) {
    for (int axis = 0; axis < last && std::abs(view.strides[last]) > 1; ++axis) {
      if (view.strides[axis] == 1 && shape[axis] >= kFloatLanes) return LaneAxis{axis, 1};
    }
  }
  const auto longest = std::ranges::max_element(shape);
  const int64_t step = CeilDiv(*longest, kFloatLanes);
  const int axis = static_cast<int>(longest - shape.begin());
  const bool fits = std::ranges::all_of(
      views, [&](const View& view) { return std::abs(view.strides[axis]) * step <= kMaxElements; });
  return fits ? std::optional(LaneAxis{axis, step}) : std::nullopt;
}

ElementwiseParams WithLanes(ElementwiseParams params, std::vector<View> views, LaneAxis lanes) {
  const auto [axis, step] = lanes;
  const int64_t size = views[0].shape[axis];
  params.lane_axis_size = static_cast<int>(size);
  params.lane_step = static_cast<int>(step);
  for (size_t i = 0; i < views.size(); ++i) {
    params.lanes[i] = {
        .stride = static_cast<int>(views[i].strides[axis] * step),
        .packed = step == 1 && IsFloat(views[i].dtype) && HasPacks(views[i], axis, kFloatLanes)};
  }
  views.resize(kViews, {.shape = views[0].shape, .strides = Dims(views[0].rank(), 0)});
  views.back().strides[axis] = 1;
  for (View& view : views) {
    view = view.Sliced(axis, 0, CeilDiv(size, kFloatLanes), step == 1 ? kFloatLanes : 1);
  }
  params.walk = MakeWalk<kViews>(views);
  return params;
}

}  // namespace

void OfferKernels(const Elementwise& op, TaskBuilder& task) {
  const Step& step = task.step();
  const auto offer = [&](std::string name, void (*kernel)(ElementwiseParams),
                         const ElementwiseParams& params) {
    task.Offer(task.Launching(std::move(name), kernel, task.GridFor(params.walk.count), params,
                              [step](ElementwiseParams& bound, const Bindings& bindings) {
                                bound.y = ArrayOf(step.output(), bindings);
                                for (int i = 0; i < std::ssize(step.inputs()); ++i) {
                                  bound.inputs[i] = ArrayOf(step.input(i), bindings);
                                }
                              }));
  };
  std::vector<View> views = {step.output().view};
  for (const Operand& input : step.inputs()) views.push_back(input.view);
  views = Coalesce(std::move(views));
  const bool floats = IsFloat(views.back().dtype);
  const ElementwiseParams params{
      .function = op.function, .activation = op.activation, .walk = MakeWalk<kViews>(views)};

  if (floats && HasWideForm(op.function) &&
      (IsFloat(views[0].dtype) || views[0].dtype == DType::kBool)) {
    if (FloatLanes(views, /*or_repeats=*/true) > 1) {
      return offer("element-wise in packs", WideElementwiseKernel(false),
                   WithLanes(params, views, {views[0].rank() - 1, 1}));
    }
    if (const std::optional<LaneAxis> lanes = StridedLanes(views);
        lanes && params.walk.count >= kManyValues) {
      offer("element-wise in lanes", WideElementwiseKernel(true), WithLanes(params, views, *lanes));
    }
  }
  offer("element-wise", ElementwiseKernel(floats), params);
}

}  // namespace convlane::cuda
