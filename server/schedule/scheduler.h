// Runs jobs on one device: workers prepare them, and lanes run them in batches.
#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "absl/status/status.h"
#include "kernels/backend/device.h"
#include "server/schedule/fair_queue.h"
#include "server/schedule/work.h"

namespace convlane::schedule {

// Thread-safe. A free lane takes what is there at once; batches form only while all are busy.
class Scheduler {
 public:
  struct Options {
    int workers = 2;
    // A batch that takes longer means that the device hangs, as does a job that takes ten times as
    // long to prepare.
    Clock::duration hang_timeout = Clock::duration::max();
    std::function<Clock::time_point()> now = Clock::now;
  };

  // Each queue, all of one device, makes a lane.
  Scheduler(std::vector<std::unique_ptr<Queue>> queues, Options options);
  // Finishes the work that it has.
  ~Scheduler();

  // Never waits for a job.
  void Submit(Work work);

  // Once the device has failed for good, or while it hangs: why.
  absl::Status health() const;

 private:
  struct Stage {
    FairQueue queue;
    std::condition_variable wake;
    bool closed = false;
    std::vector<std::thread> threads;
  };

  void Enqueue(Stage& stage, Work work, Runner* runner);
  // Waits for a batch. It is empty once the stage is closed and has no more.
  std::vector<Work> Take(Stage& stage);
  void PrepareJobs(int worker);
  void RunBatches(int lane);
  absl::Status RunBatch(const std::vector<Job*>& jobs, int lane);
  void Close(Stage& stage);

  const std::vector<std::unique_ptr<Queue>> queues_;
  const Options options_;

  mutable std::mutex mutex_;
  Stage preparing_;
  Stage running_;
  std::vector<std::optional<Clock::time_point>> busy_since_;       // By lane.
  std::vector<std::optional<Clock::time_point>> preparing_since_;  // By worker.
  absl::Status failure_;
  uint64_t next_sequence_ = 0;
};

}  // namespace convlane::schedule
