// Runs jobs on one device: workers prepare them, and lanes run them in batches.
#pragma once

#include <chrono>
#include <climits>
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
    // If set, asks the thread that submits to an idle device to run a task later, and says whether
    // it will. It then runs the batch itself, with no other to wake and with warm caches.
    std::function<bool(absl::AnyInvocable<void()>)> borrow_thread;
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
  bool BorrowThread();  // With mutex_ held.
  // Unlocks. The batch is empty if no more of what it looked at was wanted.
  std::vector<Work> Pop(Stage& stage, std::unique_lock<std::mutex>& lock, int most_out = INT_MAX);
  // A client gets only as many workers as it leaves free: one plan may take a worker for seconds,
  // and every JPEG needs one.
  bool CanPrepare() const { return preparing_.queue.HasTurn(free_workers_); }
  void PrepareJobs(int worker);
  void Prepare(Work work, Clock::time_point start);
  void RunBatches();
  void RunOnBorrowedThread();
  bool CanRun() const { return !running_.queue.empty() && !free_lanes_.empty(); }
  // For one who CanRun. Unlocks, and returns the batch that it ran, yet to be answered.
  std::vector<Work> RunNextBatch(std::unique_lock<std::mutex>& lock);
  absl::Status RunBatch(const std::vector<Job*>& jobs, int lane);
  void Close(Stage& stage);

  const std::vector<std::unique_ptr<Queue>> queues_;
  const Options options_;

  mutable std::mutex mutex_;
  Stage preparing_;
  Stage running_;
  std::vector<std::optional<Clock::time_point>> busy_since_;       // By lane.
  std::vector<std::optional<Clock::time_point>> preparing_since_;  // By worker.
  std::vector<int> free_lanes_;
  int free_workers_ = options_.workers;
  bool has_borrowed_ = false;
  absl::Status failure_;
  uint64_t next_sequence_ = 0;
};

}  // namespace convlane::schedule
