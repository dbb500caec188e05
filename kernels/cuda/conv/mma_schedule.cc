#include "kernels/cuda/conv/mma_schedule.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "kernels/ops/arithmetic.h"

namespace convlane::cuda::conv {

std::string MmaSchedule::Name() const {
  return absl::StrCat("mma ", tile().Pixels(), "x", tile().Channels());
}

WeightLayout MmaWeightLayout(const Problem& problem) {
  const Sections sections = JoinedSections(problem);
  return {.dtype = problem.dtype(),
          .kind = WeightLayout::Kind::kTensorCores,
          .sections = sections,
          .taps = problem.geometry().taps,
          .slab_channels = RoundUp(sections.in_channels, 16 / problem.element_bytes()),
          .step_elements = kMmaRowBytes / problem.element_bytes()};
}

// A step takes the longest of its products, its loads and one block's latency.
double EstimateClocks(const MmaSchedule& schedule, const Target& target, const MmaCosts& costs) {
  const MmaTile& tile = schedule.tile();
  const auto together = static_cast<double>(CeilDiv(schedule.blocks, target.multiprocessors));
  const double products =
      tile.Pixels() * tile.Channels() /
      (tile.dtype == DType::kFloat32 ? costs.float_sums_per_clock : costs.half_sums_per_clock);
  const double loads = tile.StageBytes() / costs.load_bytes_per_clock;
  const double step = std::max(together * std::max(products, loads), products + costs.step_latency);
  return costs.launch + schedule.steps * step +
         together * tile.slices * tile.chunks * costs.ending_per_chunk;
}

std::vector<MmaSchedule> RankMmaSchedules(const Problem& problem, const Target& target) {
  const WeightLayout layout = MmaWeightLayout(problem);
  const Sections& sections = layout.sections;
  const int64_t pixels = problem.geometry().pixels;
  std::vector<MmaSchedule> schedules;
  for (int index = 0; index < std::ssize(kMmaTiles); ++index) {
    const MmaTile& tile = kMmaTiles[index];
    if (tile.dtype != problem.dtype()) continue;
    if (tile.in_halves == PixelsAlign(problem.input.view, 16)) continue;
    if (tile.SharedBytes(target.capability) > target.shared_bytes_per_block) continue;
    if (tile.Channels() >= 2 * sections.packed_rows) continue;
    const int tiles_per_section = CeilDiv(sections.packed_rows, tile.Channels());
    schedules.push_back(
        {.tile_index = index,
         .tiles_per_section = tiles_per_section,
         .blocks = CeilDiv(pixels, tile.Pixels()) * sections.count * tiles_per_section,
         .steps = static_cast<int>(layout.steps())});
  }
  std::ranges::stable_sort(schedules, {},
                           [&](const MmaSchedule& each) { return EstimateClocks(each, target); });
  return schedules;
}

}  // namespace convlane::cuda::conv
