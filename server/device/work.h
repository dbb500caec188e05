// A job, with whom it is for and how long it is wanted.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "server/device/job.h"

namespace convlane::device {

using Clock = std::chrono::steady_clock;

inline double Micros(Clock::duration duration) {
  return std::chrono::duration<double, std::micro>(duration).count();
}

inline std::chrono::milliseconds FromSeconds(double seconds) {
  return std::chrono::ceil<std::chrono::milliseconds>(std::chrono::duration<double>(seconds));
}

// One unary call, or one stream.
struct Call {
  uint64_t client = 0;  // The device's time is shared equally among clients.
  Clock::time_point deadline = Clock::time_point::max();
  std::atomic<bool> cancelled = false;
};

// The latest batch in which a job was computed.
struct BatchPlace {
  int items = 0;       // 0 if the job never reached the device.
  bool first = false;  // True for one job of each batch.
};

struct Work {
  Job* job = nullptr;  // Lives until `done` is called.
  std::shared_ptr<const Call> call;
  Clock::time_point deadline = Clock::time_point::max();  // Besides the call's.
  // Of two such jobs of one call that wait at the same stage, the older ends as ABORTED.
  bool newest_wins = false;
  absl::AnyInvocable<void()> starting;  // If set, called just before each batch that computes it.
  // Called once, on any thread, with the outcome in the job's status.
  absl::AnyInvocable<void(BatchPlace)> done;

  // The executor's.
  Stage stage;
  BatchPlace place;
  uint64_t sequence = 0;
  Clock::time_point waiting_since;
};

}  // namespace convlane::device
