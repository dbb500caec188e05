// Estimates how long a schedule of the Hopper kernel takes, in a multiprocessor's clocks.
#pragma once

#include "kernels/cuda/conv/wgmma_schedule.h"
#include "kernels/cuda/target.h"

namespace convlane::cuda::conv {

double EstimateClocks(const WgmmaSchedule& schedule, const Target& target);

}  // namespace convlane::cuda::conv
