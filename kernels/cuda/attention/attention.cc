// Chooses and launches the attention kernels.
#include "kernels/cuda/attention/attention.h"

#include <algorithm>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "kernels/cuda/attention/mma_kernel.h"
#include "kernels/cuda/attention/wgmma_kernel.h"
#include "kernels/cuda/common/tasks.h"
#include "kernels/cuda/common/views.h"
#include "kernels/cuda/runtime/tensor_map.h"

namespace convlane::cuda {
namespace attention {
namespace {

constexpr int kMostChoices = 6;

// A step as the kernels see it.
struct Problem {
  Problem(const Attention& op, const Step& step) : operands(step.inputs()) {
    operands.insert(operands.begin() + kResult, step.output());
    const int rank = step.output().view.rank();
    std::vector<View> views;
    for (int slot = 0; slot < std::ssize(operands); ++slot) {
      View view = operands[slot].view;
      params.matrices[slot] = {.row_stride = static_cast<int>(view.strides[rank - 2]),
                               .column_stride = static_cast<int>(view.strides[rank - 1]),
                               .columns = static_cast<int>(view.shape[rank - 1])};
      view.shape[rank - 2] = view.shape[rank - 1] = 1;
      views.push_back(view);
    }
    batches = Coalesce(views);
    params.heads = MakeWalk<kSlots>(batches);
    params.queries = static_cast<int>(operands[kQueries].view.shape[rank - 2]);
    params.keys = static_cast<int>(operands[kKeys].view.shape[rank - 2]);
    params.scale = op.scale;
    params.biases = static_cast<int>(op.bias);
    params.grid_columns = Divisor(std::max(params.matrices[kSecondBias].columns, 1));
    const int size = std::max(params.matrices[kKeys].columns, params.matrices[kValues].columns);
    head_index = static_cast<int>(std::ranges::lower_bound(kHeadSizes, size) - kHeadSizes);
  }

  DType dtype() const { return operands[kResult].view.dtype; }
  int query_tiles() const { return CeilDiv(params.queries, kTileQueries); }

  void Bind(Params& bound, const Bindings& bindings) const {
    for (int slot = 0; slot < std::ssize(operands); ++slot) {
      bound.matrices[slot].data = bindings.Address(operands[slot]);
    }
  }

  std::vector<Operand> operands;  // By Slot.
  std::vector<View> batches;      // Likewise: their batch axes, coalesced.
  Params params;
  int head_index = 0;
};

Kernel MmaKernel(const Problem& problem, const TaskBuilder& task) {
  const bool has_tf32 =
      task.target().capability >= 80 && task.target().conv_path != ConvPath::kSimt;
  const Products products = problem.dtype() == DType::kFloat16 ? Products::kHalf
                            : has_tf32                         ? Products::kSplitTf32
                                                               : Products::kFloat;
  const MmaTile tile{products, kHeadSizes[problem.head_index]};
  Params params = problem.params;
  params.items_per_head = Divisor(problem.query_tiles());
  return task.Launching(
      absl::StrCat(products == Products::kFloat ? "simt" : "mma", " attention ", tile.head),
      MmaKernelFor(products, problem.head_index),
      {.blocks = dim3(params.heads.count * problem.query_tiles()),
       .threads = kTileThreads,
       .shared_bytes = tile.SharedBytes()},
      params,
      [problem](Params& bound, const Bindings& bindings) { problem.Bind(bound, bindings); });
}

struct Candidate {
  int tile_index = 0;
  WgmmaSchedule schedule;
  int blocks = 0;
  double clocks = 0;
};

std::optional<Candidate> Schedule(const Problem& problem, int tile_index, int query_groups,
                                  int key_groups, const Target& target) {
  const WgmmaTile& tile = kWgmmaTiles[tile_index];
  WgmmaSchedule schedule{
      .query_groups = query_groups,
      .key_groups = key_groups,
      .key_tiles = CeilDiv(problem.params.keys, tile.keys),
      .items = problem.params.heads.count * CeilDiv(problem.query_tiles(), query_groups)};
  if (query_groups > problem.query_tiles() || key_groups > schedule.key_tiles) return std::nullopt;
  // The registers hold two blocks only if each has one computing warpgroup.
  const int resident = schedule.Warpgroups() == 1 ? 2 : 1;
  const int places = resident * target.multiprocessors;
  const int blocks = key_groups > 1 ? schedule.items : std::min(schedule.items, places);
  schedule.query_slots = blocks < schedule.items ? 2 : 1;
  const int room = target.shared_bytes_per_block / resident - kBarrierBytes * (resident - 1);
  schedule.ring_slots =
      std::min(kMaxRingSlots, (room - schedule.RingsOffset(tile)) / key_groups / tile.SlotBytes());

  // A multiprocessor takes 16 exponentials and 2,048 multiply-adds a clock, and about 32 bytes from
  // L2. One warpgroup alone overlaps little of the first two.
  const double busy = tile.keys * std::max(4, tile.head / 16) + 100;
  const int together = std::min(resident, CeilDiv(schedule.items, target.multiprocessors));
  const double step = std::max({1.2 * busy * schedule.Warpgroups() * together, 1.7 * busy,
                                2.0 * key_groups * together * tile.SlotBytes() / 32});
  const double item =
      CeilDiv(schedule.key_tiles, key_groups) * step + (key_groups > 1 ? 2000 : 1000);
  return Candidate{tile_index, schedule, blocks, CeilDiv(schedule.items, places) * item};
}

TensorMapSpec MapOf(const Problem& problem, Slot slot, const WgmmaTile& tile) {
  const Matrices& matrices = problem.params.matrices[slot];
  TensorMapSpec spec{
      .row_elements = matrices.columns,
      .box_row_bytes = tile.SlabColumns() * 2,
      .axes = {{.size = slot == kQueries ? problem.params.queries : problem.params.keys,
                .stride_bytes = int64_t{2} * matrices.row_stride,
                .box = slot == kQueries ? kTileQueries : tile.keys}}};
  const View& batch = problem.batches[slot];
  for (int axis = batch.rank() - 1; axis >= 0; --axis) {
    spec.axes.push_back({.size = batch.shape[axis], .stride_bytes = 2 * batch.strides[axis]});
  }
  spec.axes.resize(1 + kMaxBatchAxes);
  return spec;
}

Kernel WgmmaKernel(const Problem& problem, const Candidate& candidate, const Target& target) {
  const WgmmaTile& tile = kWgmmaTiles[candidate.tile_index];
  const WgmmaSchedule& schedule = candidate.schedule;
  const auto run = [=](const Bindings& bindings) -> absl::Status {
    WgmmaArguments arguments{.schedule = schedule, .params = problem.params};
    arguments.params.items_per_head = Divisor(schedule.items / problem.params.heads.count);
    problem.Bind(arguments.params, bindings);
    for (const Slot slot : {kQueries, kKeys, kValues}) {
      const TensorMapSpec spec = MapOf(problem, slot, tile);
      ASSIGN_OR_RETURN(arguments.maps[slot],
                       EncodeTensorMap(spec, arguments.params.matrices[slot].data));
      arguments.batch_axes[0] = Divisor(spec.axes[1].size);
      arguments.batch_axes[1] = Divisor(spec.axes[2].size);
    }
    return LaunchKernel(WgmmaKernelFor(candidate.tile_index),
                        {.blocks = dim3(candidate.blocks),
                         .threads = dim3((schedule.Warpgroups() + 1) * kTileThreads),
                         .shared_bytes = schedule.SharedBytes(tile)},
                        arguments, target, bindings.stream);
  };
  return {absl::StrCat("wgmma attention ", schedule.query_groups * kTileQueries, "x", tile.keys,
                       schedule.key_groups > 1 ? absl::StrCat(" split ", schedule.key_groups) : ""),
          run};
}

std::vector<Candidate> RankWgmmaSchedules(const Problem& problem, const Target& target) {
  std::vector<Candidate> candidates;
  if (!HasWgmma(target) || problem.dtype() != DType::kFloat16 ||
      problem.batches[0].rank() > kMaxBatchAxes) {
    return candidates;
  }
  for (int index = 0; index < std::ssize(kWgmmaTiles); ++index) {
    const WgmmaTile& tile = kWgmmaTiles[index];
    if (tile.head != kHeadSizes[problem.head_index] || tile.biased != (problem.params.biases > 0)) {
      continue;
    }
    const auto add = [&](int query_groups, int key_groups) {
      const auto candidate = Schedule(problem, index, query_groups, key_groups, target);
      if (candidate) candidates.push_back(*candidate);
    };
    add(1, 1);
    for (int groups = 2; groups <= kMaxWarpgroups; ++groups) add(groups, 1), add(1, groups);
  }
  std::ranges::stable_sort(candidates, {}, &Candidate::clocks);
  candidates.resize(std::min<size_t>(candidates.size(), kMostChoices));
  return candidates;
}

}  // namespace
}  // namespace attention

std::optional<View> RestageAttention(const Step& step, bool is_output, int index) {
  if (!std::holds_alternative<Attention>(step.op()) || (!is_output && index >= Attention::kBias)) {
    return std::nullopt;
  }
  const bool all_half =
      std::ranges::all_of(std::span(step.inputs()).first(Attention::kBias),
                          [](const Operand& input) { return input.view.dtype == DType::kFloat16; });
  const DType dtype = all_half ? DType::kFloat16 : DType::kFloat32;
  const View& view = (is_output ? step.output(index) : step.input(index)).view;
  if (view.dtype == dtype && HasAlignedRows(view)) return std::nullopt;
  return View::Dense(view.type().WithDType(dtype));
}

void OfferKernels(const Attention& op, TaskBuilder& task) {
  const attention::Problem problem(op, task.step());
  for (const attention::Candidate& candidate : RankWgmmaSchedules(problem, task.target())) {
    task.Offer(WgmmaKernel(problem, candidate, task.target()));
  }
  task.Offer(MmaKernel(problem, task));
}

}  // namespace convlane::cuda
