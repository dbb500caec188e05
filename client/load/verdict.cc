#include "client/load/verdict.h"

#include <algorithm>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"

namespace convlane::load {

std::vector<std::string> Misses(const Measurement& measurement, const Objectives& objectives) {
  if (!objectives.any()) return {};
  if (measurement.answered == 0) return {"no frame was answered"};
  std::vector<std::string> misses;
  if (objectives.max_p99_ms && measurement.p99_ms() > *objectives.max_p99_ms) {
    misses.push_back(
        absl::StrFormat("p99 is %.3f ms, above %g", measurement.p99_ms(), *objectives.max_p99_ms));
  }
  if (measurement.frames_per_second < objectives.min_frames_per_second.value_or(0)) {
    misses.push_back(absl::StrFormat("the rate is %.1f frames/s, below %g",
                                     measurement.frames_per_second,
                                     *objectives.min_frames_per_second));
  }
  if (const double limit = objectives.max_loss_percent.value_or(0);
      measurement.loss_percent() > limit) {
    misses.push_back(absl::StrFormat("%.3g%% of the frames failed or were dropped, above %g%%",
                                     measurement.loss_percent(), limit));
  }
  return misses;
}

std::optional<std::string> TesterBottleneck(const Measurement& measurement) {
  if (measurement.cpu_cores > 0.8 * measurement.available_cores) {
    return absl::StrFormat("it used %.1f of its %d cores", measurement.cpu_cores,
                           measurement.available_cores);
  }
  if (measurement.send_lag_p99_ms > std::max(1.0, 0.25 * measurement.p99_ms())) {
    return absl::StrFormat("it sent frames %.1f ms late at p99", measurement.send_lag_p99_ms);
  }
  return std::nullopt;
}

absl::StatusOr<int> SearchMostClients(int first, int limit,
                                      const std::function<absl::StatusOr<bool>(int)>& holds) {
  int held = 0;
  int missed = limit + 1;
  for (int clients = std::min(first, limit);;) {
    ASSIGN_OR_RETURN(const bool holding, holds(clients));
    (holding ? held : missed) = clients;
    const bool bracketed = missed <= limit;
    if (missed - held <= (bracketed ? std::max(1, held / 50) : 1)) return held;
    clients = bracketed ? (held + missed) / 2 : std::min(2 * held, limit);
  }
}

}  // namespace convlane::load
