// Estimates how long a schedule of the Hopper kernel takes, in a multiprocessor's clocks.
#pragma once

#include "kernels/cuda/conv/wgmma/schedule.h"
#include "kernels/cuda/target.h"

namespace convlane::cuda::conv {

// Clocks on an H100, unless a name says otherwise. `convlane-bench fit` fits them to a GPU.
struct WgmmaCosts {
  double launch = 1708;
  double burst_gap = 81;         // Tensor cores idle, unless another warpgroup fills in.
  double split_term_gap = 438;   // Splitting an FP32 term's input, and adding its product.
  double ending_per_column = 4;  // Of a subtile.
  double slow_ending_factor = 9.9;
  double tile_gap = 1175;
  double issue_step = 243;
  double issue_load = 148;
  double load_row = 1.52;
  double load_latency = 1025;
  double split_sum = 640;
  double split_sum_per_column = 7.1;
  double crowded_clusters = 333;
  double late_start = 1113;  // No room to start beside the previous layer.
  double first_stage_per_byte = 0.0043;
  double per_block = 6.1;
  double cache_bytes_per_clock = 8000;  // For the whole GPU.
  double tail_pass_gap = 200;
};

double EstimateClocks(const WgmmaSchedule& schedule, const Target& target,
                      const WgmmaCosts& costs = {});

}  // namespace convlane::cuda::conv
