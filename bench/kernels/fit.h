// Fits the constants of the convolution kernels' cost models to the GPU that is present.
#pragma once

#include <ostream>
#include <span>

#include "absl/status/status.h"
#include "bench/kernels/settings.h"
#include "bench/kernels/workloads.h"

namespace convlane::bench {

// Times some of each convolution's schedules on the kernel that `settings` allow, and prints the
// constants that predict those times best, with the error before and after.
absl::Status FitCosts(std::span<const Workload> convolutions, const Settings& settings,
                      std::ostream& out);

}  // namespace convlane::bench
