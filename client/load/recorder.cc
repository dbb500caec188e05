#include "client/load/recorder.h"

#include <hdr/hdr_histogram.h>

#include <algorithm>

#include "absl/log/check.h"

namespace convlane::load {
namespace {

constexpr std::chrono::nanoseconds kLongest = std::chrono::hours(24);
constexpr double kNsPerMs = 1e6;

void Record(hdr_histogram* histogram, std::chrono::nanoseconds time) {
  hdr_record_value(histogram, std::clamp<int64_t>(time.count(), 0, kLongest.count()));
}

}  // namespace

Recorder::Histogram Recorder::MakeHistogram() {
  hdr_histogram* histogram = nullptr;
  CHECK_EQ(hdr_init(1, kLongest.count(), /*significant_figures=*/3, &histogram), 0);
  return {histogram, hdr_close};
}

Recorder::Recorder(const Load& load, Clock::time_point start)
    : begin_(start + std::chrono::round<Clock::duration>(load.warmup)),
      end_(begin_ + std::chrono::round<Clock::duration>(load.duration)),
      counts_{.load = load} {}

void Recorder::Sent(Clock::time_point due, Clock::time_point now) {
  if (!Measured(due)) return;
  const std::scoped_lock lock(mutex_);
  Record(send_lag_ns_.get(), now - due);
}

void Recorder::Finished(Clock::time_point due, Clock::time_point now, const Outcome& outcome) {
  if (outcome.uncounted) return;
  const std::scoped_lock lock(mutex_);
  if (outcome.status.ok() && Measured(now)) ++arrived_;
  if (!Measured(due)) return;
  ++counts_.sent;
  if (outcome.dropped) {
    ++counts_.dropped;
  } else if (!outcome.status.ok()) {
    Measurement::Errors& errors = counts_.errors[absl::StatusCodeToString(outcome.status.code())];
    if (errors.count++ == 0) errors.first_message = outcome.status.message();
  } else {
    ++counts_.answered;
    Record(latency_ns_.get(), now - due);
    if (!outcome.server_us) return;
    ++timed_by_server_;
    for (size_t i = 0; i < kStages.size(); ++i) server_sum_us_[i] += (*outcome.server_us)[i];
  }
}

Measurement Recorder::Snapshot(Clock::time_point now) const {
  const std::scoped_lock lock(mutex_);
  Measurement result = counts_;
  if (now > begin_) {
    result.frames_per_second = arrived_ / Seconds(std::min(now, end_) - begin_).count();
  }
  result.send_lag_p99_ms = hdr_value_at_percentile(send_lag_ns_.get(), 99) / kNsPerMs;
  if (result.answered == 0) return result;
  for (size_t i = 0; i < kPercentiles.size(); ++i) {
    result.percentiles_ms[i] =
        hdr_value_at_percentile(latency_ns_.get(), kPercentiles[i]) / kNsPerMs;
  }
  result.mean_ms = hdr_mean(latency_ns_.get()) / kNsPerMs;
  result.max_ms = hdr_max(latency_ns_.get()) / kNsPerMs;
  if (timed_by_server_ > 0) {
    std::ranges::transform(server_sum_us_, result.server_mean_ms.emplace().begin(),
                           [&](double sum_us) { return sum_us / 1e3 / timed_by_server_; });
  }
  return result;
}

}  // namespace convlane::load
