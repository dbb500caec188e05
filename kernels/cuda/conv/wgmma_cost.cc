#include "kernels/cuda/conv/wgmma_cost.h"

#include <algorithm>

#include "kernels/ops/arithmetic.h"

namespace convlane::cuda::conv {

int TermClocks(const WgmmaTile& tile, int row_bytes) {
  const int arithmetic = tile.channels / 2;
  const int shared_reads = 16 + tile.channels / 4;
  return row_bytes / 32 * tile.subtiles *
         (tile.is_half ? std::max(arithmetic, shared_reads) : 3 * arithmetic);
}

double EstimateClocks(const WgmmaSchedule& schedule, const Target& target) {
  const WgmmaParams& p = schedule.params;
  const WgmmaTile& tile = schedule.tile();
  const int splits = p.splits.value();
  const int blocks = schedule.walkers * schedule.channel_tiles * splits;
  const double together = CeilDiv(blocks, target.multiprocessors);
  const double tiles = CeilDiv(p.tiles, schedule.walkers);
  const double steps = CeilDiv(p.steps, splits);
  const double sharers = p.alternate ? 1 : p.warpgroups;

  const double terms = steps * p.terms_per_step;
  const double products = terms * TermClocks(tile, p.row_bytes) * sharers;
  const double waits = steps * p.weight_stages_per_step * 40 + (tile.is_half ? 0 : terms * 250);
  const double epilogue = (tile.subtiles * tile.channels * 6.0 * sharers + 150) / splits;

  const bool starts_early = 2 * schedule.shared_bytes * together < target.shared_bytes_per_block ||
                            2 * blocks <= target.multiprocessors;
  const double weight_loads =
      steps * p.weight_stages_per_step * (p.weight_stages.refilled != 0 ? tiles : 1);
  const double late_weights = weight_loads - (starts_early ? p.weight_stages.count : 0);
  const double bytes =
      tiles * steps * p.input_stages.bytes + std::max(late_weights, 0.0) * p.weight_stages.bytes;
  const double bytes_per_clock = std::min(55.0, 4500.0 / std::min(blocks, target.multiprocessors));

  const double alone = p.alternate
                           ? tiles * std::max(products + waits, (products + waits + epilogue) / 2)
                           : tiles * (products + waits + epilogue) - epilogue;
  const double busiest =
      std::max({alone, together * tiles * products, together * (tiles - 1) * epilogue,
                together * bytes / bytes_per_clock});
  return busiest + epilogue * together + p.input_stages.bytes / bytes_per_clock +
         (splits > 1 ? 700 + 40 * splits : 0) + (starts_early ? 0 : 1000);
}

}  // namespace convlane::cuda::conv
