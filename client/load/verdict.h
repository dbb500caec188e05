// Judging measurements.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/load/measurement.h"

namespace convlane::load {

struct Objectives {
  bool any() const { return max_p99_ms || min_frames_per_second || max_loss_percent; }

  std::optional<double> max_p99_ms;
  std::optional<double> min_frames_per_second;
  // Failed and dropped frames. They have no latency, so any other objective allows none by default.
  std::optional<double> max_loss_percent;
};

// A sentence for each objective that was missed.
std::vector<std::string> Misses(const Measurement& measurement, const Objectives& objectives);

// Why the figures may be the tester's limit, and not the server's.
std::optional<std::string> TesterBottleneck(const Measurement& measurement);

// The most clients, up to `limit`, for which `holds`; 0 if there are none. Doubles from `first`,
// then bisects to within 2%.
absl::StatusOr<int> SearchMostClients(int first, int limit,
                                      const std::function<absl::StatusOr<bool>(int)>& holds);

}  // namespace convlane::load
