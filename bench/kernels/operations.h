// Times single operations beside cuDNN, and checks each result against the oracle.
#pragma once

#include <ostream>
#include <span>

#include "absl/status/status.h"
#include "bench/kernels/settings.h"
#include "bench/kernels/workloads.h"

namespace convlane::bench {

struct OperationOptions {
  bool bare = true;      // Also time cuDNN's convolution alone, or its filter on planes.
  bool fused = true;     // Also time cuDNN doing all that we do.
  bool kernels = false;  // Also time each kernel that our tasks offer.
};

// Prints a line for each workload, and each group's totals. Fails at the end if a result is wrong.
absl::Status TimeOperations(std::span<const Workload> workloads, const Settings& settings,
                            const OperationOptions& options, std::ostream& out);

}  // namespace convlane::bench
