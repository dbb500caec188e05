#include "server/schedule/scheduler.h"

#include <stop_token>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

namespace convlane::schedule {
namespace {

void Reply(std::vector<Work> batch, int items) {
  for (Work& work : batch) work.done({.items = items, .first = &work == &batch.front()});
}

// Replies for one lane's last batch while the lane runs its next: writing to each client's socket
// takes about as long as the device took for that client.
class Replier {
 public:
  // Waits until the batch before has been taken up.
  void Take(std::vector<Work> batch, int items) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return batch_.empty(); });
    batch_ = std::move(batch);
    items_ = items;
    changed_.notify_all();
  }

 private:
  void Run(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (changed_.wait(lock, stop, [&] { return !batch_.empty(); })) {
      std::vector<Work> batch = std::exchange(batch_, {});
      const int items = items_;
      changed_.notify_all();
      lock.unlock();
      Reply(std::move(batch), items);
      lock.lock();
    }
  }

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::vector<Work> batch_;
  int items_ = 0;
  std::jthread thread_{[this](const std::stop_token& stop) { Run(stop); }};
};

}  // namespace

Scheduler::Scheduler(std::vector<std::unique_ptr<Queue>> queues, Options options)
    : queues_(std::move(queues)),
      options_(std::move(options)),
      busy_since_(queues_.size()),
      preparing_since_(options_.workers) {
  for (int worker = 0; worker < options_.workers; ++worker) {
    preparing_.threads.emplace_back([this, worker] { PrepareJobs(worker); });
  }
  for (int lane = 0; lane < queues_.size(); ++lane) {
    running_.threads.emplace_back([this, lane] { RunBatches(lane); });
  }
}

Scheduler::~Scheduler() {
  Close(preparing_);
  Close(running_);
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
  std::optional<Work> dropped = stage.queue.Push(std::move(work), runner);
  lock.unlock();
  stage.wake.notify_one();
  if (dropped) dropped->done({});
}

std::vector<Work> Scheduler::Take(Stage& stage) {
  while (true) {
    std::unique_lock lock(mutex_);
    stage.wake.wait(lock, [&] { return stage.closed || !stage.queue.empty(); });
    if (stage.queue.empty()) return {};
    const Clock::time_point now = options_.now();
    FairQueue::Popped popped = stage.queue.Pop(now);
    lock.unlock();

    for (Work& work : popped.unwanted) work.done({});
    for (Work& work : popped.batch) work.job->timing.queue_us += Micros(now - work.waiting_since);
    if (!popped.batch.empty()) return std::move(popped.batch);
  }
}

void Scheduler::PrepareJobs(int worker) {
  while (true) {
    std::vector<Work> taken = Take(preparing_);
    if (taken.empty()) return;
    Work& work = taken.front();
    Job& job = *work.job;

    const Clock::time_point start = options_.now();
    {
      const std::scoped_lock lock(mutex_);
      preparing_since_[worker] = start;
    }
    job.status.Update(job.Prepare());
    const double micros = Micros(options_.now() - start);
    job.timing.prepare_us = micros - job.timing.decode_us;
    {
      const std::scoped_lock lock(mutex_);
      preparing_since_[worker].reset();
      preparing_.queue.Charge(work.call->client, micros);
    }

    if (job.status.ok()) {
      Enqueue(running_, std::move(work), &job.runner());
    } else {
      work.done({});
    }
  }
}

void Scheduler::RunBatches(int lane) {
  Replier replier;
  while (true) {
    std::vector<Work> batch = Take(running_);
    if (batch.empty()) return;
    std::vector<Job*> jobs;
    int items = 0;
    for (Work& work : batch) {
      if (work.starting) work.starting();
      jobs.push_back(work.job);
      items += work.job->items();
    }

    const Clock::time_point start = options_.now();
    const absl::Status status = RunBatch(jobs, lane);
    const double micros_per_item = Micros(options_.now() - start) / items;
    {
      const std::scoped_lock lock(mutex_);
      busy_since_[lane].reset();
      for (const Work& work : batch) {
        running_.queue.Charge(work.call->client, micros_per_item * work.job->items());
      }
    }

    for (Job* job : jobs) job->status.Update(status);
    if (batch.size() == 1) {
      Reply(std::move(batch), items);  // Saves the hop between threads.
    } else {
      replier.Take(std::move(batch), items);
    }
  }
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
