#include "server/schedule/scheduler.h"

#include <stop_token>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

namespace convlane::schedule {
namespace {

int ItemsOf(const std::vector<Work>& batch) {
  int items = 0;
  for (const Work& work : batch) items += work.job->items();
  return items;
}

void Reply(std::vector<Work> batch) {
  const int items = ItemsOf(batch);
  for (Work& work : batch) work.done({.items = items, .first = &work == &batch.front()});
}

// Replies for one lane's last batch while the lane runs its next: writing to each client's socket
// takes about as long as the device took for that client.
class Replier {
 public:
  // Waits until the batch before has been taken up.
  void Take(std::vector<Work> batch) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return batch_.empty(); });
    batch_ = std::move(batch);
    changed_.notify_all();
  }

 private:
  void Run(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (changed_.wait(lock, stop, [&] { return !batch_.empty(); })) {
      std::vector<Work> batch = std::exchange(batch_, {});
      changed_.notify_all();
      lock.unlock();
      Reply(std::move(batch));
      lock.lock();
    }
  }

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::vector<Work> batch_;
  std::jthread thread_{[this](const std::stop_token& stop) { Run(stop); }};
};

}  // namespace

Scheduler::Scheduler(std::vector<std::unique_ptr<Queue>> queues, Options options)
    : queues_(std::move(queues)),
      options_(std::move(options)),
      busy_since_(queues_.size()),
      preparing_since_(options_.workers) {
  for (int lane = 0; lane < queues_.size(); ++lane) free_lanes_.push_back(lane);
  for (int worker = 0; worker < options_.workers; ++worker) {
    preparing_.threads.emplace_back([this, worker] { PrepareJobs(worker); });
  }
  for (int lane = 0; lane < queues_.size(); ++lane) {
    running_.threads.emplace_back([this] { RunBatches(); });
  }
}

Scheduler::~Scheduler() {
  Close(preparing_);
  Close(running_);
  std::unique_lock lock(mutex_);
  running_.wake.wait(lock, [&] { return !has_borrowed_; });
}

void Scheduler::Submit(Work work) {
  {
    const std::scoped_lock lock(mutex_);
    work.sequence = next_sequence_++;
  }
  Job& job = *work.job;
  if (job.needs_preparing()) {
    Enqueue(preparing_, std::move(work), nullptr);
  } else {
    Enqueue(running_, std::move(work), &job.runner());
  }
}

absl::Status Scheduler::health() const {
  const std::scoped_lock lock(mutex_);
  for (const auto& since : busy_since_) {
    if (since && options_.now() - *since > options_.hang_timeout) {
      return absl::UnavailableError(absl::StrCat("the device hangs: a batch has run for ",
                                                 Micros(options_.now() - *since) / 1e6, " s"));
    }
  }
  // A new plan runs once on the device, but most of its time is the host's.
  for (const auto& since : preparing_since_) {
    if (since && (options_.now() - *since) / 10 > options_.hang_timeout) {
      return absl::UnavailableError(absl::StrCat("the device hangs: a plan has taken ",
                                                 Micros(options_.now() - *since) / 1e6, " s"));
    }
  }
  return failure_;
}

void Scheduler::Enqueue(Stage& stage, Work work, Runner* runner) {
  work.waiting_since = options_.now();
  std::unique_lock lock(mutex_);
  const bool was_idle =
      runner != nullptr && stage.queue.empty() && free_lanes_.size() == queues_.size();
  std::optional<Work> dropped = stage.queue.Push(std::move(work), runner);
  const bool has_thread = was_idle && BorrowThread();
  lock.unlock();
  if (!has_thread) stage.wake.notify_one();
  if (dropped) dropped->done({});
}

bool Scheduler::BorrowThread() {
  if (has_borrowed_ || !options_.borrow_thread) return false;
  has_borrowed_ = options_.borrow_thread([this] { RunOnBorrowedThread(); });
  return has_borrowed_;
}

std::vector<Work> Scheduler::Pop(Stage& stage, std::unique_lock<std::mutex>& lock, int most_out) {
  const Clock::time_point now = options_.now();
  FairQueue::Popped popped = stage.queue.Pop(now, most_out);
  lock.unlock();

  for (Work& work : popped.unwanted) work.done({});
  for (Work& work : popped.batch) work.job->timing.queue_us += Micros(now - work.waiting_since);
  return std::move(popped.batch);
}

void Scheduler::PrepareJobs(int worker) {
  std::unique_lock lock(mutex_);
  while (true) {
    preparing_.wake.wait(
        lock, [&] { return CanPrepare() || (preparing_.closed && preparing_.queue.empty()); });
    if (!CanPrepare()) return preparing_.wake.notify_all();
    const Clock::time_point start = options_.now();
    preparing_since_[worker] = start;
    std::vector<Work> taken = Pop(preparing_, lock, free_workers_--);
    for (Work& work : taken) Prepare(std::move(work), start);

    lock.lock();
    preparing_since_[worker].reset();
    ++free_workers_;
    // One more free worker may give several clients a turn.
    if (CanPrepare()) preparing_.wake.notify_one();
  }
}

void Scheduler::Prepare(Work work, Clock::time_point start) {
  Job& job = *work.job;
  job.status.Update(job.Prepare());
  const double micros = Micros(options_.now() - start);
  job.timing.prepare_us = micros - job.timing.decode_us;
  {
    const std::scoped_lock lock(mutex_);
    preparing_.queue.Charge(work.call->client, micros);
  }
  if (job.status.ok()) {
    Enqueue(running_, std::move(work), &job.runner());
  } else {
    work.done({});
  }
}

void Scheduler::RunBatches() {
  Replier replier;
  while (true) {
    std::unique_lock lock(mutex_);
    running_.wake.wait(lock,
                       [&] { return CanRun() || (running_.closed && running_.queue.empty()); });
    if (!CanRun()) return;
    std::vector<Work> batch = RunNextBatch(lock);
    if (batch.size() <= 1) {
      Reply(std::move(batch));  // Saves the hop between threads.
    } else {
      replier.Take(std::move(batch));
    }
  }
}

void Scheduler::RunOnBorrowedThread() {
  std::unique_lock lock(mutex_);
  if (CanRun()) {
    Reply(RunNextBatch(lock));
    lock.lock();
  }
  has_borrowed_ = false;
  // A lane's thread may have found no lane free.
  if (running_.closed || CanRun()) running_.wake.notify_all();
}

std::vector<Work> Scheduler::RunNextBatch(std::unique_lock<std::mutex>& lock) {
  const int lane = free_lanes_.back();
  free_lanes_.pop_back();
  std::vector<Work> batch = Pop(running_, lock);
  std::vector<Job*> jobs;
  for (Work& work : batch) {
    if (work.starting) work.starting();
    jobs.push_back(work.job);
  }

  const Clock::time_point start = options_.now();
  const absl::Status status = jobs.empty() ? absl::OkStatus() : RunBatch(jobs, lane);
  const double micros = Micros(options_.now() - start);
  for (Job* job : jobs) job->status.Update(status);

  const int items = ItemsOf(batch);
  const std::scoped_lock done(mutex_);
  busy_since_[lane].reset();
  free_lanes_.push_back(lane);
  for (const Work& work : batch) {
    running_.queue.Charge(work.call->client, micros * work.job->items() / items);
  }
  return batch;
}

absl::Status Scheduler::RunBatch(const std::vector<Job*>& jobs, int lane) {
  {
    const std::scoped_lock lock(mutex_);
    RETURN_IF_ERROR(failure_);
    busy_since_[lane] = options_.now();
  }
  Queue& queue = *queues_[lane];
  absl::Status status = jobs.front()->runner().Run(jobs, {.index = lane, .queue = queue});
  // An error that the device cannot recover from comes back from every later call. The first wait
  // may still report the batch's own.
  if (status.ok() || queue.Wait().ok() || queue.Wait().ok()) return status;

  const std::scoped_lock lock(mutex_);
  failure_.Update(absl::UnavailableError(absl::StrCat("the device failed: ", status.message())));
  return failure_;
}

void Scheduler::Close(Stage& stage) {
  {
    const std::scoped_lock lock(mutex_);
    stage.closed = true;
  }
  stage.wake.notify_all();
  for (std::thread& thread : stage.threads) thread.join();
}

}  // namespace convlane::schedule
