// The mma.sync kernel's tiles for a convolution, ranked. Pure host arithmetic.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "kernels/cuda/conv/mma_kernel.h"
#include "kernels/cuda/conv/weights.h"
#include "kernels/cuda/target.h"

namespace convlane::cuda::conv {

struct MmaSchedule {
  int tile_index = 0;
  int tiles_per_section = 0;
  int64_t blocks = 0;
  int steps = 0;

  const MmaTile& tile() const { return kMmaTiles[tile_index]; }
  std::string Name() const;
};

// Rough clocks on an H100, unless a name says otherwise. `convlane-bench fit --conv-path mma` fits
// them to a GPU.
struct MmaCosts {
  double launch = 1708;
  double half_sums_per_clock = 19;  // For one stage's terms.
  double float_sums_per_clock = 5;
  double load_bytes_per_clock = 40;
  double step_latency = 250;
  double ending_per_chunk = 150;
};

WeightLayout MmaWeightLayout(const Problem& problem);
double EstimateClocks(const MmaSchedule& schedule, const Target& target,
                      const MmaCosts& costs = {});
// Best first.
std::vector<MmaSchedule> RankMmaSchedules(const Problem& problem, const Target& target);

}  // namespace convlane::cuda::conv
