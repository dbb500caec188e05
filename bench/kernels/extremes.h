// Holds the estimate that --max-work goes by to the times of lopsided operations.
#pragma once

#include <cstdint>
#include <ostream>

#include "absl/status/status.h"
#include "bench/kernels/settings.h"

namespace convlane::bench {

struct ExtremeOptions {
  int first = 0;  // A seed's cases are numbered.
  int count = 200;
  uint64_t seed = 1;
  int64_t most_elements = 4'000'000;  // In a tensor.
  double most_seconds = 0.1;          // As estimated.
};

// Times seeded operations whose work lies along few axes: one result of a long sum, one channel,
// huge windows, strides, dilations and pads. Each runs untuned, as a request's operations do.
// Prints a line for each and the worst of each kind; fails at the end if one is wrong or overruns.
absl::Status TimeExtremes(const ExtremeOptions& options, const Settings& settings,
                          std::ostream& out);

}  // namespace convlane::bench
