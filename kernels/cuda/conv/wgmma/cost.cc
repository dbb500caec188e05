#include "kernels/cuda/conv/wgmma/cost.h"

#include <algorithm>
#include <cmath>
#include <initializer_list>

#include "kernels/ops/arithmetic.h"

namespace convlane::cuda::conv {
namespace {

// Limits that lie close together add up to more than the greatest.
double SoftMaximum(std::initializer_list<double> limits) {
  double sum = 0;
  for (const double limit : limits) sum += limit * limit * limit * limit;
  return std::sqrt(std::sqrt(sum));
}

// One warpgroup's products for one term.
int TermClocks(const WgmmaTile& tile, int row_bytes) {
  const int arithmetic = tile.channels / 2;
  const int shared_reads = 16 + tile.channels / 4;
  return row_bytes / 32 * tile.subtiles *
         (tile.dtype == DType::kFloat32 ? 3 * arithmetic : std::max(arithmetic, shared_reads));
}

double EndingClocks(int channels, const Epilogue& epilogue, const WgmmaCosts& costs) {
  return channels * costs.ending_per_column *
         (IsQuick(epilogue.ending) ? 1 : costs.slow_ending_factor);
}

double TailClocks(const WgmmaSchedule& schedule, const WgmmaCosts& costs) {
  const WgmmaTile& tile = schedule.tile();
  const Tail& tail = schedule.tail;
  return tail.rows * (tile.channels / 32.0 + costs.tail_pass_gap / tile.TailChannels()) +
         EndingClocks(RoundUp(tail.channels, kChunkChannels), tail.epilogue, costs);
}

// Loads through a short queue wait out their latency.
double LatencyBound(const Stages& stages, double loads, const WgmmaCosts& costs) {
  return stages.refilled * costs.load_latency * loads / std::max(stages.count - 1, 1);
}

}  // namespace

double EstimateClocks(const WgmmaSchedule& schedule, const Target& target,
                      const WgmmaCosts& costs) {
  const WgmmaParams& p = schedule.params;
  const WgmmaTile& tile = schedule.tile();
  const int splits = p.splits.value();
  const double blocks = 1.0 * schedule.walkers * schedule.channel_tiles * splits;
  const double together = std::ceil(blocks / target.multiprocessors);
  const double tiles = CeilDiv(p.tiles, schedule.walkers);
  const double steps = CeilDiv(p.steps, splits);
  const double bursts = steps * p.weight_stages_per_step;
  const double sharers = p.alternate ? 1 : p.warpgroups;

  const double burst = p.terms_per_weight_stage * TermClocks(tile, p.row_bytes);
  const double gap =
      costs.burst_gap +
      (tile.dtype == DType::kFloat32 ? p.terms_per_weight_stage * costs.split_term_gap : 0);
  const double products = bursts * std::max(sharers * burst, burst + gap);
  const double ending =
      tile.subtiles * EndingClocks(tile.channels, p.epilogue, costs) + TailClocks(schedule, costs);
  const double between = ending + costs.tile_gap;
  const double own_tiles = p.alternate ? std::ceil(tiles / 2) : tiles;
  const double warpgroup = std::max(tiles * products, own_tiles * (products + between) - between);

  const bool starts_early = 2 * (schedule.shared_bytes + kReservedSharedBytes) * together <=
                                target.shared_bytes_per_block + kReservedSharedBytes ||
                            2 * blocks <= target.multiprocessors;
  const double weight_loads = bursts * (p.weight_stages.refilled != 0 ? tiles : 1);
  const double late_weights =
      std::max(weight_loads - (starts_early ? p.weight_stages.count : 0), 0.0);
  const double bytes = tiles * steps * p.input_stages.bytes + late_weights * p.weight_stages.bytes;
  const double loads_per_step = p.load == Load::kHalo ? p.subtiles_per_tile : p.terms_per_step;

  const double busiest =
      SoftMaximum({warpgroup, together * tiles * bursts * sharers * burst,
                   together * (tiles - 1) * sharers * ending,
                   tiles * steps * (costs.issue_step + loads_per_step * costs.issue_load),
                   std::max(together * bytes / p.row_bytes * costs.load_row,
                            blocks * bytes / costs.cache_bytes_per_clock),
                   std::max(LatencyBound(p.input_stages, tiles * steps, costs),
                            LatencyBound(p.weight_stages, weight_loads, costs))});
  const double split_sum = costs.split_sum + costs.split_sum_per_column * tile.channels +
                           (4 * blocks > 3 * target.multiprocessors ? costs.crowded_clusters : 0);
  return costs.launch + busiest + together * sharers * ending +
         together * p.input_stages.bytes * costs.first_stage_per_byte +
         (splits > 1 ? split_sum : 0) + (starts_early ? 0 : costs.late_start) +
         costs.per_block * blocks;
}

}  // namespace convlane::cuda::conv
