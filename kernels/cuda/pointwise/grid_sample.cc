#include "kernels/cuda/pointwise/grid_sample.h"

#include <utility>

#include "kernels/cuda/common/tasks.h"
#include "kernels/cuda/common/views.h"

namespace convlane::cuda {

void OfferKernels(const GridSample& op, TaskBuilder& task) {
  const Step& step = task.step();
  const View& y = step.output().view;
  View x = step.input().view;
  View grid = step.input(1).view;
  const int axes = x.rank() - 2;
  const bool in_packs = op.mode == GridSample::Mode::kLinear && axes == 2 &&
                        HasPacks(x, 1, kFloatLanes) && HasPacks(y, 1, kFloatLanes);
  GridSampleParams params{.coordinate_stride = static_cast<int>(grid.strides.back()), .op = op};
  for (int i = 0; i < axes; ++i) {
    params.axes[i] = {static_cast<int>(x.shape.end()[-1 - i]),
                      static_cast<int>(std::exchange(x.strides.end()[-1 - i], 0))};
  }
  grid.strides.pop_back();
  grid.strides.insert(grid.strides.begin() + 1, 0);
  x.shape = grid.shape = y.shape;
  std::vector<View> views = {y, x, grid};
  for (View& view : views) view = FirstOfEach(view, 1, in_packs ? kFloatLanes : 1);
  params.walk = MakeWalk<3>(Coalesce(std::move(views)));
  task.Offer(task.Launching(in_packs ? "grid sample in packs" : "grid sample",
                            in_packs ? BilinearPacksKernel() : GridSampleKernel(op, axes),
                            task.GridFor(params.walk.count), params,
                            [step](GridSampleParams& bound, const Bindings& bindings) {
                              BindXY(step.input(), step.output())(bound, bindings);
                              bound.grid = bindings.Address<float>(step.input(1));
                            }));
}

}  // namespace convlane::cuda
