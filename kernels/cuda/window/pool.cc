#include "kernels/cuda/window/pool.h"

#include <algorithm>
#include <cstdlib>
#include <optional>
#include <variant>

#include "absl/strings/str_cat.h"
#include "kernels/cuda/common/tasks.h"
#include "kernels/cuda/common/views.h"

namespace convlane::cuda {
namespace {

// Up to this many taps, reading each whole window may beat two passes.
constexpr int kMostDirectTaps = 25;
// How far past a pool its siblings are looked for.
constexpr int kSearchedSteps = 16;
// 64 bytes of a pixel.
constexpr int kPacksPerChunk = 4;

bool Averages(const Pool& op) {
  return op.kind == Pool::Kind::kAverage || op.kind == Pool::Kind::kAverageWithPads;
}

// The channels in a pack, or 1 if the step's operands have none.
int LanesOf(const Step& step) {
  const View& x = step.input().view;
  const int lanes = kPackBytes / SizeOf(x.dtype);
  return IsFloat(x.dtype) && HasPacks(x, 1, lanes) && HasPacks(step.output().view, 1, lanes) ? lanes
                                                                                             : 1;
}

View ChannelPacks(const Operand& operand, int lanes) { return FirstOfEach(operand.view, 1, lanes); }

Kernel DirectKernel(const Pool& op, const TaskBuilder& task) {
  const Step& step = task.step();
  const int lanes = LanesOf(step);
  const View x = ChannelPacks(step.input(), lanes);
  const View y = ChannelPacks(step.output(), lanes);
  const auto narrow = [](int64_t stride) { return static_cast<int>(stride); };
  PoolParams params{.averages = Averages(op),
                    .counts_pads = op.kind == Pool::Kind::kAverageWithPads,
                    .has_depth = op.windows.size() > 2,
                    .minimum = op.kind == Pool::Kind::kMin,
                    .count = static_cast<int>(y.elements()),
                    .x_strides = {.image = narrow(x.strides[0]), .channel = narrow(x.strides[1])},
                    .y_strides = {.image = narrow(y.strides[0]), .channel = narrow(y.strides[1])}};
  const bool planar = std::abs(x.strides[1]) > std::abs(x.strides.back());
  (planar ? params.outer_channels : params.inner_channels) = Divisor(y.shape[1]);
  static_assert(PoolParams::kAxes == kMaxSpatialAxes);
  for (size_t i = 0; i < op.windows.size(); ++i) {
    const Window& window = op.windows[i];
    params.axes[PoolParams::kAxes - op.windows.size() + i] = {
        .out = Divisor(window.out()),
        .dilation = Divisor(window.dilation()),
        .in = window.in(),
        .taps = window.taps(),
        .stride = window.stride(),
        .pad_before = window.pad_before(),
        .pad_after = window.pad_after(),
        .x_stride = narrow(x.strides[2 + i]),
        .y_stride = narrow(y.strides[2 + i])};
  }
  return task.Launching(lanes > 1 ? "pool in packs" : "pool", PoolKernel(x.dtype, lanes > 1),
                        task.GridFor(params.count), params, BindXY(step.input(), step.output()));
}

int64_t Area(const Pool& op, int (Window::*size)() const) {
  int64_t area = 1;
  for (const Window& window : op.windows)
    area = std::min<int64_t>(area * (window.*size)(), INT32_MAX);
  return area;
}

bool Slides(const Pool& op) {
  return !Averages(op) && op.windows.size() == 2 &&
         std::ranges::all_of(op.windows, [](const Window& window) {
           return window.stride() <= window.taps() && window.dilation() == 1 &&
                  window.pad_before() < window.taps() && window.overhang() < window.taps();
         });
}

// Sliding finds every window's maximum, also of those that a stride skips.
bool PrefersSliding(const Pool& op, int lanes) {
  const int64_t taps = Area(op, &Window::taps);
  const int64_t skipped = Area(op, &Window::stride);
  if (lanes == 1) return taps > 1 && (skipped <= 4 || taps >= 4 * skipped);
  return skipped == 1 ? taps >= 9 : taps > kMostDirectTaps && taps >= 8 * skipped;
}

std::optional<Kernel> SlidingKernel(const Pool& op, const TaskBuilder& task) {
  constexpr int kThreads = SlidingMaxParams::kMaxThreads;
  const Step& step = task.step();
  const int lanes = LanesOf(step);
  if (!Slides(op) || !PrefersSliding(op, lanes)) return std::nullopt;
  const View x = ChannelPacks(step.input(), lanes);
  View y = ChannelPacks(step.output(), lanes);
  for (const int axis : {0, 1})
    y.shape[2 + axis] = (y.shape[2 + axis] - 1) * op.windows[axis].stride() + 1;
  const int64_t reach = op.windows[1].taps() - 1;
  int chunk = ChunkOf(x, lanes > 1 ? kPacksPerChunk : 8);
  while (chunk > 1 && reach * chunk > kThreads / 2) chunk /= 2;
  if (reach * chunk > kThreads - 32) return std::nullopt;
  const int halo = static_cast<int>(reach * chunk);
  const int columns =
      static_cast<int>(std::min<int64_t>(kThreads - RoundUp(halo, 8), y.shape[3] * chunk));

  const SlidingMaxParams params{
      .minimum = op.kind == Pool::Kind::kMin,
      .tap_rows = op.windows[0].taps(),
      .tap_columns = op.windows[1].taps(),
      .pad_top = op.windows[0].pad_before(),
      .pad_left = op.windows[1].pad_before(),
      .stride_down = Divisor(op.windows[0].stride()),
      .stride_across = Divisor(op.windows[1].stride()),
      .strips = MakeStrips(
          x, y,
          {.chunk = chunk, .rows = SlidingMaxParams::RowsPerTile(lanes > 1), .columns = columns}),
      .x_strides = StridesOf(x),
      .y_strides = StridesOf(y)};
  return task.Launching(
      lanes > 1 ? "sliding max in packs" : "sliding max",
      SlidingMaxKernel(x.dtype, lanes > 1, params.tap_rows),
      {.blocks = dim3(TileCount(params.strips, y)), .threads = dim3(columns + halo)}, params,
      BindXY(step.input(), step.output()));
}

// The radius of a step that the nested kernel takes.
std::optional<int> NestedRadius(const Step& step) {
  const auto* op = std::get_if<Pool>(&step.op());
  if (!op || op->kind != Pool::Kind::kMax || !Slides(*op) || LanesOf(step) == 1)
    return std::nullopt;
  const int radius = op->windows[0].taps() / 2;
  const bool centred = std::ranges::all_of(op->windows, [&](const Window& window) {
    return radius > 0 && window.stride() == 1 && window.taps() == 2 * radius + 1 &&
           window.pad_before() == radius && window.out() == window.in();
  });
  const bool fits = radius <= NestedMaxParams::kMaxRadius &&
                    op->windows[1].in() <= NestedMaxParams::kMaxThreads / kPacksPerChunk;
  return centred && fits ? std::optional(radius) : std::nullopt;
}

// Pools of one feature map, or of one another's results. Radii add up along a chain.
class Pyramid {
 public:
  // False if the step does not belong.
  bool Add(const Step& step) {
    std::optional<int> radius = NestedRadius(step);
    if (!radius || levels_.size() == NestedMaxParams::kMaxResults) return false;
    if (levels_.empty()) input_ = step.input();
    if (step.input() != input_) {
      const auto below = std::ranges::find(levels_, step.input(),
                                           [](const Level& level) { return level.step->output(); });
      if (below == levels_.end()) return false;
      *radius += below->radius;
    }
    if (*radius > NestedMaxParams::kMaxRadius ||
        std::ranges::count(levels_, *radius, &Level::radius) > 0)
      return false;
    levels_.push_back({&step, *radius});
    std::ranges::sort(levels_, {}, &Level::radius);
    return true;
  }

  Kernel ToKernel(const TaskBuilder& task) const {
    const int lanes = LanesOf(*levels_.front().step);
    const View x = ChannelPacks(input_, lanes);
    const int chunk = static_cast<int>(std::min<int64_t>(x.shape[1], kPacksPerChunk));
    const int threads = static_cast<int>(x.shape[3]) * chunk;
    // Rows in one block share their reads through the cache; every multiprocessor keeps two blocks.
    const int rows = static_cast<int>(
        std::clamp<int64_t>(x.elements() / threads / (2 * task.target().multiprocessors), 1,
                            std::min(4, NestedMaxParams::kMaxThreads / threads)));
    NestedMaxParams params{
        .result_count = static_cast<int>(levels_.size()),
        .strips = MakeStrips(x, x, {.chunk = chunk, .rows = rows, .columns = threads}),
        .x_strides = StridesOf(x)};
    std::vector<Operand> outputs;
    for (const auto& [step, radius] : levels_) {
      params.results[outputs.size()] = {.strides = StridesOf(ChannelPacks(step->output(), lanes)),
                                        .radius = radius};
      params.radii |= 1U << radius;
      outputs.push_back(step->output());
    }
    return task.Launching(
        absl::StrCat("nested max x", outputs.size()), NestedMaxKernel(x.dtype),
        {.blocks = dim3(TileCount(params.strips, x)),
         .threads = dim3(threads, rows),
         .shared_bytes = params.result_count * rows * threads * kPackBytes},
        params, [input = input_, outputs](NestedMaxParams& bound, const Bindings& bindings) {
          bound.x = ArrayOf(input, bindings);
          for (size_t i = 0; i < outputs.size(); ++i) {
            bound.results[i].y = ArrayOf(outputs[i], bindings);
          }
        });
  }

 private:
  struct Level {
    const Step* step;
    int radius;
  };

  Operand input_;
  std::vector<Level> levels_;
};

// Large windows that lie inside the image are too few for a thread each, and so get a team.
bool IsMeanOfWindows(const Pool& op, const View& y) {
  constexpr int kLeastTaps = 64;
  constexpr int kMostResults = 1 << 18;
  const auto inside = [](const Window& window) {
    return window.pad_before() == 0 && window.overhang() <= 0;
  };
  const bool global = Area(op, &Window::out) == 1;
  return Averages(op) && std::ranges::all_of(op.windows, inside) &&
         2 + 2 * op.windows.size() <= kMaxRank &&
         (global || (Area(op, &Window::taps) >= kLeastTaps && y.elements() <= kMostResults));
}

// Each window's taps become further axes of x.
void OfferMeanOfWindows(const Pool& op, TaskBuilder& task) {
  Operand x = task.step().input();
  Operand y = task.step().output();
  Reduce mean{.reduction = Reduction::kMean};
  for (int axis = 2; const Window& window : op.windows) {
    const int64_t stride = x.view.strides[axis];
    mean.axes.push_back(x.view.rank());
    x.view.shape[axis] = window.out();
    x.view.strides[axis++] = stride * window.stride();
    x.view.shape.push_back(window.taps());
    x.view.strides.push_back(stride * window.dilation());
    y.view.shape.push_back(1);
    y.view.strides.push_back(0);
  }
  task.Offer(ReduceKernels(mean, x, y, task));
}

}  // namespace

std::vector<int> MatchPools(const Program& program, int first, const std::vector<bool>& taken) {
  const std::vector<Step>& steps = program.steps;
  Pyramid pyramid;
  if (!pyramid.Add(steps[first])) return {};
  std::vector<int> group = {first};
  const int end = std::min(static_cast<int>(steps.size()), first + kSearchedSteps);
  for (int next = first + 1; next < end; ++next) {
    if (!taken[next] && pyramid.Add(steps[next])) group.push_back(next);
  }
  return group;
}

void OfferKernels(const Pool& op, TaskBuilder& task) {
  if (IsMeanOfWindows(op, task.step().output().view)) return OfferMeanOfWindows(op, task);
  if (Pyramid pyramid; pyramid.Add(task.step())) {
    for (int i = 1; i < task.step_count(); ++i) pyramid.Add(task.step(i));
    task.Offer(pyramid.ToKernel(task));
    if (task.step_count() > 1) return;
  }
  const std::optional<Kernel> sliding = SlidingKernel(op, task);
  if (sliding) task.Offer(*sliding);
  if (!sliding || Area(op, &Window::taps) <= kMostDirectTaps) {
    task.Offer(DirectKernel(op, task));
  }
}

}  // namespace convlane::cuda
