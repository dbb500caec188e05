#include "kernels/cuda/reduce/reduce.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "kernels/cuda/common/tasks.h"
#include "kernels/cuda/common/views.h"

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
    // What the registers allow: a normalisation's four views of packs take twice as many.
    const int resident = kViews * lanes_ > 2 * kFloatLanes ? 2 : 4;
    const int64_t room = std::clamp<int64_t>(
        resident * target_.multiprocessors / crew.grid().blocks.x, 1, kMostSplits);
    crew.teams_.span =
        static_cast<int>(CeilDiv(int64_t{teams_.span}, std::min(room, crew.rounds())));
    return crew;
  }

  // With as few members as read whole sectors, while there are groups enough to fill the GPU. What
  // reads its values once spends less on joining them so.
  Crew Thinned() const {
    Crew crew = *this;
    const int64_t busy = int64_t{target_.multiprocessors} * kBusyThreads;
    while (teams_.interleave_bits == 0 && crew.teams_.member_bits > 2 && crew.rounds() <= 4 &&
           (int64_t{teams_.groups.count} << crew.teams_.member_bits) > busy) {
      --crew.teams_.member_bits;
    }
    return crew;
  }

  // With members enough to keep a short, contiguous group in their registers.
  Crew InOneRound() const {
    Crew crew = *this;
    if (teams_.interleave_bits == 0 && teams_.values.count <= 32) {
      crew.teams_.member_bits = CeilLog2(CeilDiv(teams_.values.count, kLoadsInFlight));
    }
    return crew;
  }

  // With a member for each `count` values.
  Crew Each(int count) const {
    Crew crew = *this;
    crew.teams_.interleave_bits = 0;
    crew.teams_.member_bits = CeilLog2(CeilDiv(teams_.values.count, count));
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

// One launch, two, or both where only timing can tell.
template <int kViews>
std::vector<Kernel> WholeOrSplit(const Crew<kViews>& crew, auto whole, auto in_two) {
  const Crew<kViews> split = crew.Split();
  const int64_t saved = split.splits() > 1 ? crew.rounds() - split.rounds() : 0;
  std::vector<Kernel> kernels;
  if (saved <= kRoundsPerLaunch) kernels.push_back(whole());
  if (saved > 0) kernels.push_back(in_two(split));
  if (saved > kRoundsPerLaunch && saved <= 4 * kRoundsPerLaunch) kernels.push_back(whole());
  return kernels;
}

// A crew with a member for each pack, if the groups are contiguous and a block holds one.
template <int kViews>
std::optional<Crew<kViews>> CrewInRegisters(const Parted& parts, const Target& target) {
  if (parts.along[0].rank() > 1 || FloatLanes(parts.along) == 1 ||
      !Crew<kViews>::KeepsPacksAligned(parts.others) ||
      parts.along[0].elements() > int64_t{kMaxTeamThreads} * kFloatLanes) {
    return std::nullopt;
  }
  return Crew<kViews>({.along = InPacks(parts.along, kFloatLanes), .others = parts.others},
                      /*packs=*/false, target)
      .Each(1);
}

// Fills in the parameters `x`, `y` and `measures`.
auto BindMeasures(const Operand& x, const Operand& y, const Operand& measures) {
  return [=](auto& params, const Bindings& bindings) {
    BindXY(x, y)(params, bindings);
    params.measures = bindings.Address(measures);
  };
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
Kernel ReduceInTwo(const ReduceParams& params, const Parted& parts, const Operand& x,
                   const Operand& result, TaskBuilder& task) {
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
              ReduceLaunch(params, second, partials, result, task));
}

Kernel FindInTwo(ReduceParams params, const Crew<2>& split, const Operand& x, const Operand& y,
                 TaskBuilder& task) {
  const Operand measures =
      task.AddWorkspace(DType::kInt64, int64_t{2} * split.splits() * split.teams().groups.count);
  params.splits = split.splits();
  params.teams = split.teams();
  const auto launch = [&](std::string name, Phase phase) {
    Grid grid = split.grid();
    if (phase == Phase::kApply) grid.blocks.y = 1;
    params.phase = phase;
    return task.Launching(std::move(name), ReduceKernel(params.reduction, x.view.dtype, 1), grid,
                          params, BindMeasures(x, y, measures));
  };
  return Then(launch(Name("reduce", split), Phase::kMeasure), launch("reduce", Phase::kApply));
}

}  // namespace

std::vector<Kernel> ReduceKernels(const Reduce& op, const Operand& x, const Operand& y,
                                  TaskBuilder& task) {
  const Parted parts = Part({x.view, y.view.BroadcastTo(x.view.shape)}, op.axes);
  const Crew<2> crew = Crew<2>(parts, /*packs=*/true, task.target()).Thinned();
  const ReduceParams params{
      .reduction = op.reduction,
      .divisor = op.reduction == Reduction::kMean ? crew.teams().values.count : 1};
  const bool finds = op.reduction == Reduction::kArgMax || op.reduction == Reduction::kArgMin;
  return WholeOrSplit(
      crew, [&] { return ReduceLaunch(params, crew, x, y, task); },
      [&](const Crew<2>& split) {
        return finds ? FindInTwo(params, split, x, y, task)
                     : ReduceInTwo(params, parts, x, y, task);
      });
}

void OfferKernels(const Reduce& op, TaskBuilder& task) {
  task.Offer(ReduceKernels(op, task.step().input(), task.step().output(), task));
}

void OfferKernels(const Softmax& op, TaskBuilder& task) {
  const Operand& x = task.step().input();
  const Operand& y = task.step().output();
  const Parted parts = Part({x.view, y.view}, {op.axis});
  const auto whole = [&](std::string name, void (*kernel)(SoftmaxParams), const Crew<2>& crew) {
    return task.Launching(std::move(name), kernel, crew.grid(),
                          SoftmaxParams{.log = op.log, .teams = crew.teams()}, BindXY(x, y));
  };
  if (const auto crew = CrewInRegisters<2>(parts, task.target())) {
    return task.Offer(whole("softmax in registers", SoftmaxPacksKernel(), *crew));
  }
  const Crew<2> crew = Crew<2>(parts, /*packs=*/false, task.target()).InOneRound();
  task.Offer(WholeOrSplit(
      crew, [&] { return whole("softmax", SoftmaxKernel(crew.rounds() == 1), crew); },
      [&](const Crew<2>& split) {
        const Operand measures =
            task.AddWorkspace(DType::kFloat32, 2 * parts.others[0].elements() * split.splits());
        const auto launch = [&](std::string name, Phase phase) {
          return task.Launching(
              std::move(name), SoftmaxKernel(false), split.grid(),
              SoftmaxParams{.phase = phase, .log = op.log, .teams = split.teams()},
              BindMeasures(x, y, measures));
        };
        return Then(launch(Name("powers", split), Phase::kMeasure),
                    launch("softmax", Phase::kApply));
      }));
}

void OfferKernels(const Normalize& op, TaskBuilder& task) {
  using enum Phase;
  const Step& step = task.step();
  const Parted parts = Part(
      {step.input().view, step.output().view, step.input(1).view, step.input(2).view}, op.axes);
  const Dims repeats(parts.along[0].rank(), 0);
  const bool affine_varies = parts.along[2].strides != repeats || parts.along[3].strides != repeats;
  const auto launch = [&](std::string name, void (*kernel)(NormalizeParams), const Crew<4>& crew,
                          Phase phase = kWhole, const Operand& moments = {}) {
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

  if (const auto crew = CrewInRegisters<4>(parts, task.target())) {
    // Smaller teams spend less on joining, and within a warp they need no barrier.
    for (int packs = 1, last_bits = -1; packs <= kMostPacksEach; ++packs) {
      const Crew<4> each = crew->Each(packs);
      if (std::exchange(last_bits, each.teams().member_bits) == each.teams().member_bits) continue;
      task.Offer(launch(absl::StrCat("normalize in registers x", packs),
                        NormalizePacksKernel(packs), each));
    }
    return;
  }
  const Crew<4> crew(parts, /*packs=*/true, task.target());
  const auto kernel = NormalizeKernel(crew.lanes());
  task.Offer(WholeOrSplit(
      crew, [&] { return launch(Name("normalize", crew), kernel, crew); },
      [&](const Crew<4>& split) {
        const Operand moments =
            task.AddWorkspace(DType::kFloat32, 2 * parts.others[0].elements() * split.splits());
        return Then(launch(Name("moments", split), kernel, split, kMeasure, moments),
                    launch("normalize", kernel, split, kApply, moments));
      }));
}

}  // namespace convlane::cuda
