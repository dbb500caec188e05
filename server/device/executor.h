// Takes every job of one device through its stages: workers run those on the host, and lanes run
// the others in batches.
#pragma once

#include <array>
#include <chrono>
#include <climits>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <semaphore>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/backend/device.h"
#include "kernels/backend/thread_pool.h"
#include "server/device/fair_queue.h"
#include "server/device/lane.h"
#include "server/device/work.h"

namespace convlane::device {

// Asks the calling thread to run a task later, and says whether it will.
using BorrowThread = std::function<bool(absl::AnyInvocable<void()>)>;

// Thread-safe. A free compute lane takes what is there at once; batches form only while all are
// busy.
class Executor {
 public:
  static constexpr size_t kUnits = 2;

  struct Options {
    std::array<int, kUnits> lanes = {1, 0};  // By Unit.
    int workers = 2;
    // A batch that takes longer means that the device hangs, as does a stage on the host that takes
    // ten times as long.
    Clock::duration hang_timeout = Clock::duration::max();
    // If set, the thread that submits to an idle device runs the batch itself, with no other to
    // wake and with warm caches.
    BorrowThread borrow_thread;
    std::function<Clock::time_point()> now = Clock::now;
  };

  static absl::StatusOr<std::unique_ptr<Executor>> Start(Device& device, Options options);
  // Finishes the work that it has.
  ~Executor();

  // Never waits for a job.
  void Submit(Work work);

  // Once the device has failed for good, or while it hangs: why.
  absl::Status health() const;

 private:
  // The workers, or one unit's lanes, with the work that waits for them.
  struct Station {
    bool CanRun() const {
      const int64_t busy = std::ssize(lanes) - std::ssize(free_lanes);
      return !queue.empty() && !free_lanes.empty() && (!fills_batches || queue.size() >= busy);
    }

    // A lane then starts only for as many jobs as there are busy lanes. That suits hardware that
    // takes as long for one job as for a full batch.
    bool fills_batches = false;
    FairQueue queue;
    std::condition_variable wake;
    std::deque<Lane> lanes;
    std::vector<int> free_lanes;
    std::vector<std::optional<Clock::time_point>> busy_since;  // By lane or worker.
  };

  explicit Executor(Options options);

  Station& StationOf(Unit unit) { return units_[static_cast<size_t>(unit)]; }
  void Advance(Work work, absl::StatusOr<Stage> next);
  void Enqueue(Work work);
  void Finish(Work work);
  // Unlocks. The batch is empty if no more of what it looked at was wanted.
  std::vector<Work> Pop(Station& station, std::unique_lock<std::mutex>& lock,
                        int most_out = INT_MAX);

  // A client gets only as many workers as it leaves free: one plan may take a worker for seconds,
  // and every picture file needs one.
  bool CanWork() const { return host_.queue.HasTurn(free_workers_); }
  void ServeHost(int worker);
  void RunOnHost(Work work, Clock::time_point start);

  void ServeUnit(Station& unit);
  bool Borrow();  // With mutex_ held.
  void RunOnBorrowedThread();
  // For one who CanRun. Unlocks, and returns the batch that it ran, for Continue.
  std::vector<Work> RunNextBatch(Station& unit, std::unique_lock<std::mutex>& lock);
  absl::Status RunBatch(Station& unit, int lane, const std::vector<Work>& batch);
  void Continue(Station& unit, std::vector<Work> batch);

  const Options options_;

  mutable std::mutex mutex_;
  Station host_;
  std::array<Station, kUnits> units_;
  int free_workers_ = options_.workers;
  bool has_borrowed_ = false;
  absl::Status failure_;
  uint64_t next_sequence_ = 0;
  int64_t unfinished_ = 0;
  bool is_closed_ = false;
  std::condition_variable idle_;

  // They continue a batch's jobs while its lane runs the next: answering and writing to a client's
  // socket take about as long as the device took for that client.
  std::counting_semaphore<> room_to_continue_;  // So that lanes cannot run far ahead of them.
  ThreadPool continuers_;
  std::vector<std::jthread> threads_;
};

}  // namespace convlane::device
