#include "kernels/cuda/reduce.h"

#include <algorithm>
#include <bit>
#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "kernels/cuda/tasks.h"
#include "kernels/cuda/views.h"

namespace convlane::cuda {
namespace {

constexpr int kLeastBlockThreads = 128;
// Enough threads on a multiprocessor to hide the latency of memory.
constexpr int kBusyThreads = 2048;
// A second launch costs about as much as this many further rounds of loads.
constexpr int kRoundsPerLaunch = 2;
// Every block of a normalisation reads every split's moments.
constexpr int kMostSplits = 128;

int CeilLog2(int64_t value) { return std::bit_width(static_cast<uint64_t>(value - 1)); }

// How threads share the values that `parts` describes. View 0 is x.
template <int kViews>
class Crew {
 public:
  // `packs` allows a thread to take kFloatLanes groups.
  Crew(const Parted& parts, bool packs, const Target& target) : target_(target) {
    const View& groups = parts.others[0];
    const View& values = parts.along[0];
    const bool interleaves = groups.elements() > 1 &&
                             (values.elements() == 1 ||
                              std::abs(groups.strides.back()) < std::abs(values.strides.back()));
    if (packs && interleaves && FloatLanes(parts.others) > 1 && KeepsPacksAligned(parts.along)) {
      lanes_ = kFloatLanes;
    }
    teams_ = {.groups = MakeWalk<kViews>(InPacks(parts.others, lanes_)),
              .values = MakeWalk<kViews>(parts.along),
              .span = static_cast<int>(values.elements())};
    if (interleaves) {
      // At least a 32-byte sector; wider while that leaves every multiprocessor a block.
      const int least = std::max(1, 32 / (lanes_ * SizeOf(groups.dtype)));
      const int wanted =
          std::clamp(teams_.groups.count / target.multiprocessors, least, MaxInterleaved(lanes_));
      const int64_t adjacent = groups.shape.back() / lanes_;
      teams_.interleave_bits = CeilLog2(std::min<int64_t>(wanted, adjacent));
      widest_interleave_bits_ =
          CeilLog2(std::min<int64_t>(std::min(2 * least, MaxInterleaved(lanes_)), adjacent));
    }
    teams_.member_bits = std::min(CeilLog2(CeilDiv(values.elements(), kLoadsInFlight)),
                                  CeilLog2(kMaxTeamThreads) - teams_.interleave_bits);
    // With groups to spare, teams within one warp need no barrier, and a short group needs no team.
    const int64_t busy = int64_t{target.multiprocessors} * kBusyThreads;
    const int least_threads = values.elements() <= 32 ? 1 << teams_.interleave_bits : 32;
    while (set_threads() > least_threads &&
           (int64_t{teams_.groups.count} << teams_.member_bits) > 2 * busy) {
      --teams_.member_bits;
    }
  }

  int lanes() const { return lanes_; }
  const Teams<kViews>& teams() const { return teams_; }
  int splits() const {
    return static_cast<int>(CeilDiv(int64_t{teams_.values.count}, teams_.span));
  }
  // How often each member waits for its loads.
  int64_t rounds() const {
    return CeilDiv(int64_t{teams_.span}, kLoadsInFlight << teams_.member_bits);
  }

  Grid grid() const {
    const int threads = std::max(kLeastBlockThreads, set_threads());
    const int64_t blocks = CeilDiv(int64_t{teams_.groups.count}, threads >> teams_.member_bits);
    return {.blocks = dim3(blocks, splits()), .threads = dim3(threads)};
  }

  // With each group spread over several blocks, as far as the GPU has room for them.
  Crew Split() const {
    Crew crew = *this;
    // Splitting makes the blocks, so each can read longer runs, and join fewer threads.
    crew.teams_.interleave_bits = widest_interleave_bits_;
    crew.teams_.member_bits =
        std::min(teams_.member_bits, CeilLog2(kMaxTeamThreads / 2) - widest_interleave_bits_);
    const int64_t room =
        std::clamp<int64_t>(4 * target_.multiprocessors / crew.grid().blocks.x, 1, kMostSplits);
    crew.teams_.span =
        static_cast<int>(CeilDiv(int64_t{teams_.span}, std::min(room, crew.rounds())));
    return crew;
  }

  // With a member for each value.
  Crew OneEach() const {
    Crew crew = *this;
    crew.teams_.interleave_bits = 0;
    crew.teams_.member_bits = CeilLog2(teams_.values.count);
    return crew;
  }

  static bool KeepsPacksAligned(const std::vector<View>& views) {
    return std::ranges::all_of(views, [](const View& view) {
      return view.elements() == 1 || std::ranges::all_of(view.strides, [&](int64_t stride) {
               return stride * SizeOf(view.dtype) % kPackBytes == 0;
             });
    });
  }

 private:
  int set_threads() const { return 1 << (teams_.interleave_bits + teams_.member_bits); }

  Target target_;
  int lanes_ = 1;
  int widest_interleave_bits_ = 0;
  Teams<kViews> teams_;
};

// Offers one launch, two, or both where only timing can tell.
template <int kViews>
void OfferWholeOrSplit(const Crew<kViews>& crew, TaskBuilder& task, auto whole, auto in_two) {
  const Crew<kViews> split = crew.Split();
  const int64_t saved = split.splits() > 1 ? crew.rounds() - split.rounds() : 0;
  if (saved <= kRoundsPerLaunch) task.Offer(whole());
  if (saved > 0) task.Offer(in_two(split));
  if (saved > kRoundsPerLaunch && saved <= 4 * kRoundsPerLaunch) task.Offer(whole());
}

template <int kViews>
std::string Name(std::string_view kernel, const Crew<kViews>& crew) {
  return absl::StrCat(kernel, crew.lanes() > 1 ? " in packs" : "",
                      crew.splits() > 1 ? absl::StrCat(" split ", crew.splits()) : "");
}

Kernel ReduceLaunch(ReduceParams params, const Crew<2>& crew, const Operand& x, const Operand& y,
                    const TaskBuilder& task) {
  params.teams = crew.teams();
  return task.Launching(Name("reduce", crew),
                        ReduceKernel(params.reduction, x.view.dtype, crew.lanes()), crew.grid(),
                        params, BindXY(x, y));
}

// The first launch leaves [split, groups...] partial results, and the second reduces those.
Kernel ReduceInTwo(const ReduceParams& params, const Parted& parts, TaskBuilder& task) {
  const Operand& x = task.step().input();
  const View& y = parts.others[1];
  const View results =
      View::Dense(y.type().WithDType(IsFloat(y.dtype) ? DType::kFloat32 : DType::kInt64));
  const Crew<2> first =
      Crew<2>({.along = parts.along, .others = {parts.others[0], results}}, true, task.target())
          .Split();
  const Operand partials = task.AddWorkspace(results.dtype, first.splits() * results.elements());
  const View splits{
      .dtype = results.dtype, .shape = {first.splits()}, .strides = {results.elements()}};
  const Crew<2> second({.along = {splits}, .others = {results, y}}, true, task.target());
  return Then(ReduceLaunch({.reduction = params.reduction,
                            .split_stride = static_cast<int>(results.elements())},
                           first, x, partials, task),
              ReduceLaunch(params, second, partials, task.step().output(), task));
}

}  // namespace

void OfferKernels(const Reduce& op, TaskBuilder& task) {
  const Operand& x = task.step().input();
  const Operand& y = task.step().output();
  const Parted parts = Part({x.view, y.view.BroadcastTo(x.view.shape)}, op.axes);
  const Crew<2> crew(parts, /*packs=*/true, task.target());
  const ReduceParams params{
      .reduction = op.reduction,
      .divisor = op.reduction == Reduction::kMean ? crew.teams().values.count : 1};
  const auto whole = [&] { return ReduceLaunch(params, crew, x, y, task); };
  if (op.reduction == Reduction::kArgMax || op.reduction == Reduction::kArgMin) {
    return task.Offer(whole());
  }
  OfferWholeOrSplit(crew, task, whole,
                    [&](const Crew<2>&) { return ReduceInTwo(params, parts, task); });
}

void OfferKernels(const Softmax& op, TaskBuilder& task) {
  const Operand& x = task.step().input();
  const Operand& y = task.step().output();
  const Crew<2> crew(Part({x.view, y.view}, {op.axis}), /*packs=*/false, task.target());
  task.Offer(task.Launching("softmax", SoftmaxKernel(crew.rounds() == 1), crew.grid(),
                            SoftmaxParams{.log = op.log, .teams = crew.teams()}, BindXY(x, y)));
}

void OfferKernels(const Normalize& op, TaskBuilder& task) {
  using enum NormalizeParams::Phase;
  const Step& step = task.step();
  const Parted parts = Part(
      {step.input().view, step.output().view, step.input(1).view, step.input(2).view}, op.axes);
  const Dims repeats(parts.along[0].rank(), 0);
  const bool affine_varies = parts.along[2].strides != repeats || parts.along[3].strides != repeats;
  const auto launch = [&](std::string name, void (*kernel)(NormalizeParams), const Crew<4>& crew,
                          NormalizeParams::Phase phase = kWhole, const Operand& moments = {}) {
    return task.Launching(std::move(name), kernel, crew.grid(),
                          NormalizeParams{.phase = phase,
                                          .affine_varies = affine_varies,
                                          .epsilon = op.epsilon,
                                          .teams = crew.teams()},
                          [step, moments](NormalizeParams& bound, const Bindings& bindings) {
                            BindXY(step.input(), step.output())(bound, bindings);
                            bound.scale = ArrayOf(step.input(1), bindings);
                            bound.bias = ArrayOf(step.input(2), bindings);
                            if (bound.phase != kWhole)
                              bound.moments = bindings.Address<float>(moments);
                          });
  };

  if (parts.along[0].rank() == 1 && FloatLanes(parts.along) > 1 &&
      Crew<4>::KeepsPacksAligned(parts.others) &&
      parts.along[0].elements() <= int64_t{kMaxTeamThreads} * kFloatLanes) {
    const Crew<4> crew({.along = InPacks(parts.along, kFloatLanes), .others = parts.others},
                       /*packs=*/false, task.target());
    return task.Offer(launch("normalize in registers", NormalizePacksKernel(), crew.OneEach()));
  }
  const Crew<4> crew(parts, /*packs=*/true, task.target());
  const auto kernel = NormalizeKernel(crew.lanes());
  OfferWholeOrSplit(
      crew, task, [&] { return launch(Name("normalize", crew), kernel, crew); },
      [&](const Crew<4>& split) {
        const Operand moments =
            task.AddWorkspace(DType::kFloat32, 2 * parts.others[0].elements() * split.splits());
        return Then(launch(Name("moments", split), kernel, split, kMeasure, moments),
                    launch("normalize", kernel, split, kApply, moments));
      });
}

}  // namespace convlane::cuda
