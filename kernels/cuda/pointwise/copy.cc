#include "kernels/cuda/pointwise/copy.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <variant>

#include "kernels/cuda/common/tasks.h"
#include "kernels/cuda/common/views.h"

namespace convlane::cuda {
namespace {

// A copy of at most this many values costs less than its launch.
constexpr int64_t kSmallCopy = 1 << 16;
// A tile with fewer rows or columns than this is mostly idle.
constexpr int kLeastTransposedSide = 12;

struct Layout {
  CopyTypes types;
  std::vector<View> views;  // y and x, coalesced, and in words if the types are equal.
};

Layout LayoutOf(const Step& step) {
  const View& x = step.input().view;
  const View& y = step.output().view;
  const bool toward_zero = std::get<Copy>(step.op()).rounding == Copy::Rounding::kTowardZero;
  Layout layout{.types = {.from = x.dtype, .to = y.dtype, .toward_zero = toward_zero},
                .views = Coalesce({y, x})};
  if (x.dtype != y.dtype) return layout;

  const int last = layout.views[0].rank() - 1;
  int lanes = kPackBytes / SizeOf(x.dtype);
  const auto has_words = [&](const View& view) { return HasPacks(view, last, lanes); };
  while (lanes > 1 && !std::ranges::all_of(layout.views, has_words)) lanes /= 2;
  for (View& view : layout.views) {
    view = FirstOfEach(view, last, lanes);
    for (int64_t& stride : view.strides) stride /= lanes;
    view.offset /= lanes;
  }
  layout.types.word_bytes = lanes * SizeOf(x.dtype);
  layout.views = Coalesce(std::move(layout.views));
  return layout;
}

// The axis along which x is contiguous, if that calls for a transpose.
std::optional<int> TransposedAxis(const Layout& layout) {
  const View& y = layout.views[0];
  const View& x = layout.views[1];
  if (y.strides.back() != 1 || y.shape.back() < kLeastTransposedSide) return std::nullopt;
  if (std::abs(x.strides.back()) < kLeastTransposedSide) return std::nullopt;
  for (int axis = 0; axis < x.rank() - 1; ++axis) {
    if (x.strides[axis] == 1 && x.shape[axis] >= kLeastTransposedSide) return axis;
  }
  return std::nullopt;
}

// Parts the views into the shortest rows that y can store in aligned packs, if there are any.
std::optional<Parted> PackedRows(const std::vector<View>& views) {
  constexpr int kLanes = CopyRowsParams::kLanes;
  const View& y = views[0];
  Parted parts{.along = views, .others = views};
  int64_t length = 1;
  bool aligned = y.offset % kLanes == 0;
  for (int axis = y.rank() - 1; axis >= 0; --axis) {
    const int64_t wanted = kLanes / std::gcd(length, kLanes);
    if (wanted > 1 && y.strides[axis] != length) return std::nullopt;
    const int64_t taken = y.shape[axis] % wanted == 0 ? wanted : y.shape[axis];
    for (View& view : parts.along) view.shape[axis] = taken;
    for (View& view : parts.others) view = FirstOfEach(view, axis, static_cast<int>(taken));
    aligned &= taken == y.shape[axis] || parts.others[0].strides[axis] % kLanes == 0;
    length *= taken;
  }
  if (!aligned || length % kLanes != 0) return std::nullopt;
  return Parted{.along = Coalesce(parts.along), .others = Coalesce(parts.others)};
}

// An outer axis along which x repeats a few times. Packs stay aligned along it.
std::optional<int> RepeatedAxis(const std::vector<View>& views) {
  constexpr int kMostRepeats = 4;
  constexpr int kLeastStride = 128;
  const View& y = views[0];
  for (int axis = 0; axis < y.rank(); ++axis) {
    if (views[1].strides[axis] == 0 && y.shape[axis] <= kMostRepeats &&
        y.strides[axis] >= kLeastStride && y.strides[axis] % CopyRowsParams::kLanes == 0) {
      return axis;
    }
  }
  return std::nullopt;
}

Kernel RowsKernel(const Layout& layout, const CopyKernels& kernels, const TaskBuilder& task) {
  CopyRowsParams params{.toward_zero = layout.types.toward_zero};
  std::vector<View> views = layout.views;
  if (const std::optional<int> axis = RepeatedAxis(views)) {
    params.repeats = static_cast<int>(views[0].shape[*axis]);
    params.repeat_stride = static_cast<int>(views[0].strides[*axis]);
    views = Part(views, {*axis}).others;
  }
  const std::optional<Parted> packed = kernels.packed_rows ? PackedRows(views) : std::nullopt;
  params.rows = MakeWalk<2>(packed ? packed->others : views);
  if (packed) {
    params.pattern = MakeWalk<2>(packed->along);
    params.threads_per_row = Divisor(params.pattern.count / CopyRowsParams::kLanes);
  }
  const int64_t per_row = params.threads_per_row.value();
  // Threads take several rows each only when there are enough to fill the GPU.
  const int64_t rows_each =
      std::clamp<int64_t>(params.rows.count * per_row / (task.target().multiprocessors * 512), 1,
                          CopyRowsParams::kRowsPerThread);
  params.rows_at_once = static_cast<int>(CeilDiv(int64_t{params.rows.count}, rows_each));
  return task.Launching(packed ? "copy rows in packs" : "copy rows",
                        packed ? kernels.packed_rows : kernels.rows,
                        task.GridFor(params.rows_at_once * per_row), params,
                        BindXY(task.step().input(), task.step().output()));
}

Kernel TransposeKernel(const Layout& layout, int axis, const CopyKernels& kernels,
                       const TaskBuilder& task) {
  const View& y = layout.views[0];
  const View& x = layout.views[1];
  const TransposeParams params{
      .toward_zero = layout.types.toward_zero,
      .rows = static_cast<int>(y.shape[axis]),
      .columns = static_cast<int>(y.shape.back()),
      .x_column_stride = static_cast<int>(x.strides.back()),
      .y_row_stride = static_cast<int>(y.strides[axis]),
      .tiles_down = Divisor(CeilDiv(y.shape[axis], TransposeParams::kTile)),
      .tiles_across = Divisor(CeilDiv(y.shape.back(), TransposeParams::kTile)),
      .planes = MakeWalk<2>(Part(layout.views, {axis, y.rank() - 1}).others)};
  const int tiles = params.tiles_down.value() * params.tiles_across.value() * params.planes.count;
  return task.Launching("transpose", kernels.transpose,
                        {.blocks = dim3(tiles), .threads = dim3(TransposeParams::kThreads)}, params,
                        BindXY(task.step().input(), task.step().output()));
}

Kernel BatchKernel(const TaskBuilder& task) {
  CopyBatchParams params;
  std::vector<Step> steps;
  int longest = 0;
  for (int i = 0; i < task.step_count(); ++i) {
    const Layout layout = LayoutOf(steps.emplace_back(task.step(i)));
    params.copies[i] = {.types = layout.types, .walk = MakeWalk<2>(layout.views)};
    longest = std::max(longest, params.copies[i].walk.count);
  }
  Grid grid = task.GridFor(longest);
  grid.blocks.y = task.step_count();
  return task.Launching(task.step_count() > 1 ? "copy batch" : "copy", CopyBatchKernel(), grid,
                        params, [steps](CopyBatchParams& bound, const Bindings& bindings) {
                          for (size_t i = 0; i < steps.size(); ++i) {
                            BindXY(steps[i].input(), steps[i].output())(bound.copies[i], bindings);
                          }
                        });
}

bool IsSmallCopy(const Step& step) {
  return std::holds_alternative<Copy>(step.op()) &&
         LayoutOf(step).views[0].elements() <= kSmallCopy;
}

}  // namespace

std::vector<int> MatchCopies(const Program& program, int first, const std::vector<bool>& taken) {
  const std::vector<Step>& steps = program.steps;
  if (!IsSmallCopy(steps[first])) return {};
  std::vector<int> group = {first};
  for (int next = first + 1; next < std::ssize(steps); ++next) {
    const auto feeds_next = [&](int step) {
      return MayOverlap(steps[step].output(), steps[next].input());
    };
    if (group.size() == CopyBatchParams::kMaxCopies || taken[next] || !IsSmallCopy(steps[next]) ||
        std::ranges::any_of(group, feeds_next)) {
      break;
    }
    group.push_back(next);
  }
  return group;
}

void OfferKernels(const Copy&, TaskBuilder& task) {
  const Layout layout = LayoutOf(task.step());
  const CopyKernels kernels = CopyKernelsFor(layout.types);
  if (task.step_count() > 1 || !kernels.rows) {
    task.Offer(BatchKernel(task));
  } else if (const std::optional<int> axis = TransposedAxis(layout); axis && kernels.transpose) {
    task.Offer(TransposeKernel(layout, *axis, kernels, task));
  } else {
    // One value a thread has the least latency, and several rows the most throughput.
    const int64_t values = layout.views[0].elements();
    if (values <= std::max(kSmallCopy, task.target().multiprocessors * int64_t{2048}))
      task.Offer(BatchKernel(task));
    if (values > kSmallCopy) task.Offer(RowsKernel(layout, kernels, task));
  }
}

}  // namespace convlane::cuda
