#include "kernels/cuda/elementwise.h"

#include "kernels/cuda/tasks.h"
#include "kernels/cuda/views.h"

namespace convlane::cuda {

void OfferKernels(const Elementwise& op, TaskBuilder& task) {
  const Step& step = task.step();
  std::vector<View> views = {step.output().view};
  for (const Operand& input : step.inputs()) views.push_back(input.view);
  views = Coalesce(std::move(views));
  const int lanes = HasPackedForm(op.function) ? FloatLanes(views, /*or_repeats=*/true) : 1;

  ElementwiseParams params{.function = op.function,
                           .activation = op.activation,
                           .walk = MakeWalk<4>(InPacks(views, lanes))};
  for (size_t i = 1; i < views.size(); ++i) params.repeats[i - 1] = views[i].strides.back() == 0;
  task.Offer(task.Launching(
      lanes > 1 ? "element-wise in packs" : "element-wise",
      lanes > 1 ? PackedElementwiseKernel() : ElementwiseKernel(IsFloat(views.back().dtype)),
      task.GridFor(params.walk.count), params,
      [step](ElementwiseParams& bound, const Bindings& bindings) {
        bound.y = ArrayOf(step.output(), bindings);
        for (int i = 0; i < std::ssize(step.inputs()); ++i) {
          bound.inputs[i] = ArrayOf(step.input(i), bindings);
        }
      }));
}

}  // namespace convlane::cuda
