#include "server/device/executor.h"

#include <numeric>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

namespace convlane::device {
namespace {

int ItemsOf(const std::vector<Work>& batch) {
  int items = 0;
  for (const Work& work : batch) items += work.stage.entry->items;
  return items;
}

int LanesOf(const Executor::Options& options) {
  return std::reduce(options.lanes.begin(), options.lanes.end());
}

absl::Status Hangs(std::string_view what, Clock::duration time) {
  return absl::UnavailableError(absl::StrCat("the device hangs: ", what, Micros(time) / 1e6, " s"));
}

}  // namespace

Executor::Executor(Options options)
    : options_(std::move(options)),
      room_to_continue_(2 * LanesOf(options_)),
      continuers_(LanesOf(options_)) {
  StationOf(Unit::kJpegDecoder).fills_batches = true;
}

absl::StatusOr<std::unique_ptr<Executor>> Executor::Start(Device& device, Options options) {
  std::unique_ptr<Executor> executor(new Executor(std::move(options)));
  Executor& self = *executor;
  for (size_t index = 0; index < kUnits; ++index) {
    Station& unit = self.units_[index];
    for (int lane = 0; lane < self.options_.lanes[index]; ++lane) {
      ASSIGN_OR_RETURN(std::unique_ptr<Queue> queue, device.NewQueue());
      unit.lanes.emplace_back(lane, device, std::move(queue));
      unit.free_lanes.push_back(lane);
    }
    unit.busy_since.resize(unit.lanes.size());
    for (size_t lane = 0; lane < unit.lanes.size(); ++lane) {
      self.threads_.emplace_back([&] { self.ServeUnit(unit); });
    }
  }
  self.host_.busy_since.resize(self.options_.workers);
  for (int worker = 0; worker < self.options_.workers; ++worker) {
    self.threads_.emplace_back([&self, worker] { self.ServeHost(worker); });
  }
  return executor;
}

Executor::~Executor() {
  std::unique_lock lock(mutex_);
  idle_.wait(lock, [&] { return unfinished_ == 0 && !has_borrowed_; });
  is_closed_ = true;
  host_.wake.notify_all();
  for (Station& unit : units_) unit.wake.notify_all();
}

void Executor::Submit(Work work) {
  {
    const std::scoped_lock lock(mutex_);
    work.sequence = next_sequence_++;
    ++unfinished_;
  }
  absl::StatusOr<Stage> first = work.job->Start();
  Advance(std::move(work), std::move(first));
}

absl::Status Executor::health() const {
  const std::scoped_lock lock(mutex_);
  const Clock::time_point now = options_.now();
  for (const Station& unit : units_) {
    for (const auto& since : unit.busy_since) {
      if (since && now - *since > options_.hang_timeout) {
        return Hangs("a batch has run for ", now - *since);
      }
    }
  }
  // A new plan runs once on the device, but most of its time is the host's.
  for (const auto& since : host_.busy_since) {
    if (since && (now - *since) / 10 > options_.hang_timeout) {
      return Hangs("a plan has taken ", now - *since);
    }
  }
  return failure_;
}

void Executor::Advance(Work work, absl::StatusOr<Stage> next) {
  work.job->status.Update(next.status());
  if (!next.ok() || next->is_finished()) return Finish(std::move(work));
  work.stage = *std::move(next);
  Enqueue(std::move(work));
}

void Executor::Enqueue(Work work) {
  const Runner* runner = work.stage.runner;
  Station& station = runner != nullptr ? StationOf(runner->unit()) : host_;
  work.waiting_since = options_.now();
  std::unique_lock lock(mutex_);
  const bool was_idle = &station == &StationOf(Unit::kCompute) && station.queue.empty() &&
                        station.free_lanes.size() == station.lanes.size();
  std::optional<Work> dropped = station.queue.Push(std::move(work));
  const bool has_thread = was_idle && Borrow();
  lock.unlock();
  if (!has_thread) station.wake.notify_one();
  if (dropped) Finish(*std::move(dropped));
}

void Executor::Finish(Work work) {
  work.stage = Stage::Finished();
  std::exchange(work.done, nullptr)(work.place);
  const std::scoped_lock lock(mutex_);
  if (--unfinished_ == 0) idle_.notify_one();
}

std::vector<Work> Executor::Pop(Station& station, std::unique_lock<std::mutex>& lock,
                                int most_out) {
  const Clock::time_point now = options_.now();
  FairQueue::Popped popped = station.queue.Pop(now, most_out);
  lock.unlock();

  for (Work& work : popped.unwanted) Finish(std::move(work));
  for (Work& work : popped.batch) work.job->timing.queue_us += Micros(now - work.waiting_since);
  return std::move(popped.batch);
}

void Executor::ServeHost(int worker) {
  std::unique_lock lock(mutex_);
  while (true) {
    host_.wake.wait(lock, [&] { return CanWork() || is_closed_; });
    if (is_closed_) return;
    const Clock::time_point start = options_.now();
    host_.busy_since[worker] = start;
    for (Work& work : Pop(host_, lock, free_workers_--)) RunOnHost(std::move(work), start);

    lock.lock();
    host_.busy_since[worker].reset();
    ++free_workers_;
    // One more free worker may give several clients a turn.
    if (CanWork()) host_.wake.notify_one();
  }
}

void Executor::RunOnHost(Work work, Clock::time_point start) {
  absl::StatusOr<Stage> next = work.stage.next();
  const double micros = Micros(options_.now() - start);
  work.job->timing.*work.stage.counted_as += micros;
  {
    const std::scoped_lock lock(mutex_);
    host_.queue.Charge(work.call->client, micros);
  }
  Advance(std::move(work), std::move(next));
}

void Executor::ServeUnit(Station& unit) {
  while (true) {
    std::unique_lock lock(mutex_);
    unit.wake.wait(lock, [&] { return unit.CanRun() || is_closed_; });
    if (is_closed_) return;
    std::vector<Work> batch = RunNextBatch(unit, lock);
    lock.lock();
    const bool can_spare_thread = batch.size() <= 1 && unit.queue.empty();
    lock.unlock();
    if (can_spare_thread) {
      Continue(unit, std::move(batch));  // Saves the hop between threads.
      continue;
    }
    room_to_continue_.acquire();
    continuers_.Post([this, &unit, batch = std::move(batch)]() mutable {
      Continue(unit, std::move(batch));
      room_to_continue_.release();
    });
  }
}

bool Executor::Borrow() {
  if (has_borrowed_ || !options_.borrow_thread) return false;
  has_borrowed_ = options_.borrow_thread([this] { RunOnBorrowedThread(); });
  return has_borrowed_;
}

void Executor::RunOnBorrowedThread() {
  Station& unit = StationOf(Unit::kCompute);
  std::unique_lock lock(mutex_);
  if (unit.CanRun()) {
    std::vector<Work> batch = RunNextBatch(unit, lock);
    lock.lock();
    // A lane's thread may have found no lane free.
    if (unit.CanRun()) unit.wake.notify_all();
    lock.unlock();
    Continue(unit, std::move(batch));
    lock.lock();
  }
  has_borrowed_ = false;
  idle_.notify_one();
}

std::vector<Work> Executor::RunNextBatch(Station& unit, std::unique_lock<std::mutex>& lock) {
  const int lane = unit.free_lanes.back();
  unit.free_lanes.pop_back();
  std::vector<Work> batch = Pop(unit, lock);
  const int items = ItemsOf(batch);
  if (&unit == &StationOf(Unit::kCompute)) {
    for (Work& work : batch) {
      if (work.starting) work.starting();
      // Dropping a job that is partly computed could leave none that ever ends.
      work.newest_wins = false;
      work.place = {.items = items, .first = &work == &batch.front()};
    }
  }

  const Clock::time_point start = options_.now();
  const absl::Status status = batch.empty() ? absl::OkStatus() : RunBatch(unit, lane, batch);
  const double micros = Micros(options_.now() - start);
  for (const Work& work : batch) work.stage.entry->status.Update(status);

  const std::scoped_lock done(mutex_);
  unit.busy_since[lane].reset();
  unit.free_lanes.push_back(lane);
  for (const Work& work : batch) {
    unit.queue.Charge(work.call->client, micros * work.stage.entry->items / items);
  }
  return batch;
}

absl::Status Executor::RunBatch(Station& unit, int lane, const std::vector<Work>& batch) {
  {
    const std::scoped_lock lock(mutex_);
    RETURN_IF_ERROR(failure_);
    unit.busy_since[lane] = options_.now();
  }
  std::vector<BatchEntry*> entries;
  for (const Work& work : batch) entries.push_back(work.stage.entry);
  absl::Status status = batch.front().stage.runner->Run(entries, unit.lanes[lane]);
  // An error that the device cannot recover from comes back from every later call. The first wait
  // may still report the batch's own.
  Queue& queue = unit.lanes[lane].queue();
  if (status.ok() || queue.Wait().ok() || queue.Wait().ok()) return status;

  const std::scoped_lock lock(mutex_);
  failure_.Update(absl::UnavailableError(absl::StrCat("the device failed: ", status.message())));
  return failure_;
}

void Executor::Continue(Station& unit, std::vector<Work> batch) {
  for (Work& work : batch) {
    const BatchEntry& entry = *work.stage.entry;
    work.job->timing += entry.timing;
    const Clock::time_point start = options_.now();
    absl::StatusOr<Stage> next = entry.status.ok() ? work.stage.next() : entry.status;
    {
      const std::scoped_lock lock(mutex_);
      unit.queue.ChargeMore(work.call->client, Micros(options_.now() - start));
    }
    Advance(std::move(work), std::move(next));
  }
}

}  // namespace convlane::device
