#include "kernels/cuda/conv/wgmma_cost.h"

#include <algorithm>
#include <cmath>
#include <initializer_list>

#include "kernels/ops/arithmetic.h"

namespace convlane::cuda::conv {
namespace {

// Clocks, from a least-squares fit to timings of every schedule of 200 layers on an H100.
constexpr double kLaunch = 1708;
constexpr double kBurstGap = 81;        // Tensor cores idle, unless another warpgroup fills in.
constexpr double kSplitTermGap = 438;   // Splitting an FP32 term's input, and adding its product.
constexpr double kEndingPerColumn = 4;  // Of a subtile.
constexpr double kSlowEndingFactor = 9.9;
constexpr double kTileGap = 1175;
constexpr double kIssueStep = 243;
constexpr double kIssueLoad = 148;
constexpr double kLoadRow = 1.52;
constexpr double kLoadLatency = 1025;
constexpr double kSplitSum = 640;
constexpr double kSplitSumPerColumn = 7.1;
constexpr double kCrowdedClusters = 333;
constexpr double kLateStart = 1113;  // No room to start beside the previous layer.
constexpr double kFirstStagePerByte = 0.0043;
constexpr double kPerBlock = 6.1;
constexpr double kCacheBytesPerClock = 8000;  // For the whole GPU.

constexpr double kTailPassGap = 200;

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

double EndingClocks(int channels, const Epilogue& epilogue) {
  return channels * kEndingPerColumn * (IsQuick(epilogue.ending) ? 1 : kSlowEndingFactor);
}

double TailClocks(const WgmmaSchedule& schedule) {
  const WgmmaTile& tile = schedule.tile();
  const Tail& tail = schedule.tail;
  return tail.rows * (tile.channels / 32.0 + kTailPassGap / tile.TailChannels()) +
         EndingClocks(RoundUp(tail.channels, kChunkChannels), tail.epilogue);
}

// Loads through a short queue wait out their latency.
double LatencyBound(const Stages& stages, double loads) {
  return stages.refilled * kLoadLatency * loads / std::max(stages.count - 1, 1);
}

}  // namespace

double EstimateClocks(const WgmmaSchedule& schedule, const Target& target) {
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
      kBurstGap + (tile.dtype == DType::kFloat32 ? p.terms_per_weight_stage * kSplitTermGap : 0);
  const double products = bursts * std::max(sharers * burst, burst + gap);
  const double ending =
      tile.subtiles * EndingClocks(tile.channels, p.epilogue) + TailClocks(schedule);
  const double between = ending + kTileGap;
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

  const double busiest = SoftMaximum(
      {warpgroup, together * tiles * bursts * sharers * burst,
       together * (tiles - 1) * sharers * ending,
       tiles * steps * (kIssueStep + loads_per_step * kIssueLoad),
       std::max(together * bytes / p.row_bytes * kLoadRow, blocks * bytes / kCacheBytesPerClock),
       std::max(LatencyBound(p.input_stages, tiles * steps),
                LatencyBound(p.weight_stages, weight_loads))});
  const double split_sum = kSplitSum + kSplitSumPerColumn * tile.channels +
                           (4 * blocks > 3 * target.multiprocessors ? kCrowdedClusters : 0);
  return kLaunch + busiest + together * sharers * ending +
         together * p.input_stages.bytes * kFirstStagePerByte + (splits > 1 ? split_sum : 0) +
         (starts_early ? 0 : kLateStart) + kPerBlock * blocks;
}

}  // namespace convlane::cuda::conv
