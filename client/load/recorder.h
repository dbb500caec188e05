// Turns the fates of single frames into a Measurement. It reads no clock.
#pragma once

#include <memory>
#include <mutex>
#include <optional>

#include "absl/status/status.h"
#include "client/load/measurement.h"

struct hdr_histogram;

namespace convlane::load {

struct Outcome {
  absl::Status status;
  bool dropped = false;
  std::optional<StageTimes> server_us;
  bool uncounted = false;  // A packet for which no answer was wanted.
};

// Any thread may call it.
class Recorder {
 public:
  Recorder(const Load& load, Clock::time_point start);  // The warm-up begins at `start`.

  Clock::time_point end() const { return end_; }

  void Sent(Clock::time_point due, Clock::time_point now);
  void Finished(Clock::time_point due, Clock::time_point now, const Outcome& outcome);
  Measurement Snapshot(Clock::time_point now) const;

 private:
  using Histogram = std::unique_ptr<hdr_histogram, void (*)(hdr_histogram*)>;
  static Histogram MakeHistogram();
  bool Measured(Clock::time_point time) const { return time >= begin_ && time < end_; }

  const Clock::time_point begin_;
  const Clock::time_point end_;

  mutable std::mutex mutex_;
  Measurement counts_;
  Histogram latency_ns_ = MakeHistogram();
  Histogram send_lag_ns_ = MakeHistogram();
  int64_t arrived_ = 0;
  int64_t timed_by_server_ = 0;
  StageTimes server_sum_us_ = {};
};

}  // namespace convlane::load
