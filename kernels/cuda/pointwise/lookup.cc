#include "kernels/cuda/pointwise/lookup.h"

#include <utility>

#include "kernels/cuda/common/tasks.h"
#include "kernels/cuda/common/views.h"

namespace convlane::cuda {
namespace {

// Takes `axis` out of the walk over x, which then repeats its first element `size` times there.
IndexedAxis TakeAxis(View& x, int axis, int64_t size) {
  return {.size = static_cast<int>(std::exchange(x.shape[axis], size)),
          .stride = static_cast<int>(std::exchange(x.strides[axis], 0))};
}

}  // namespace

void OfferKernels(const Gather& op, TaskBuilder& task) {
  const Step& step = task.step();
  const View& y = step.output().view;
  View x = step.input().view;
  IndexedAxis axis = TakeAxis(x, op.axis, y.shape[op.axis]);
  std::vector<View> views = Coalesce({y, x, step.input(1).view});
  const int last = views[0].rank() - 1;
  const int lanes = kPackBytes / SizeOf(y.dtype);
  const bool in_packs = views[2].strides[last] == 0 && axis.stride % lanes == 0 &&
                        HasPacks(views[0], last, lanes) && HasPacks(views[1], last, lanes);
  if (in_packs) {
    views = InPacks(std::move(views), lanes);
    for (View& view : std::span(views).first(2)) {
      for (int64_t& stride : view.strides) stride /= lanes;
    }
    axis.stride /= lanes;
  }
  const GatherParams params{.word_bytes = in_packs ? kPackBytes : SizeOf(y.dtype),
                            .axis = axis,
                            .walk = MakeWalk<3>(views)};
  task.Offer(task.Launching(in_packs ? "gather in packs" : "gather", GatherKernel(),
                            task.GridFor(params.walk.count), params,
                            [step](GatherParams& bound, const Bindings& bindings) {
                              BindXY(step.input(), step.output())(bound, bindings);
                              bound.indices = ArrayOf(step.input(1), bindings);
                            }));
}

void OfferKernels(const Interpolate&, TaskBuilder& task) {
  const Step& step = task.step();
  const View& y = step.output().view;
  View x = step.input().view;
  const int lanes = HasPacks(x, 1, kFloatLanes) && HasPacks(y, 1, kFloatLanes) ? kFloatLanes : 1;
  InterpolateParams params{.rows = TakeAxis(x, 2, y.shape[2]),
                           .columns = TakeAxis(x, 3, y.shape[3]),
                           .out_height = static_cast<int>(y.shape[2]),
                           .y_row_stride = static_cast<int>(y.strides[2])};
  for (int table = 0; table < std::ssize(params.tables); ++table) {
    params.table_strides[table] = static_cast<int>(step.input(1 + table).view.strides[0]);
  }
  std::vector<View> views = {y,
                             x,
                             {.shape = y.shape, .strides = {0, 0, 1, 0}},
                             {.shape = y.shape, .strides = {0, 0, 0, 1}}};
  const int rows = InterpolateParams::RowsPerThread(lanes);
  for (View& view : views)
    view = FirstOfEach(view, 1, lanes).Sliced(2, 0, CeilDiv(y.shape[2], rows), rows);
  params.walk = MakeWalk<4>(Coalesce(std::move(views)));
  task.Offer(task.Launching(lanes > 1 ? "interpolate in packs" : "interpolate",
                            InterpolateKernel(x.dtype, lanes), task.GridFor(params.walk.count),
                            params, [step](InterpolateParams& bound, const Bindings& bindings) {
                              BindXY(step.input(), step.output())(bound, bindings);
                              for (int i = 0; i < std::ssize(bound.tables); ++i) {
                                bound.tables[i] = ArrayOf(step.input(1 + i), bindings);
                              }
                            }));
}

}  // namespace convlane::cuda
