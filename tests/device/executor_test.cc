// The executor on a fake clock and a fake device. Nothing here sleeps.
#include "server/device/executor.h"

#include <gmock/gmock.h>

#include <atomic>
#include <deque>
#include <latch>
#include <semaphore>
#include <string>
#include <vector>

#include "absl/status/status_macros.h"
#include "server/device/fair_queue.h"
#include "tests/device/fake_gpu.h"

namespace convlane::device {
namespace {

using namespace std::chrono_literals;
using absl::StatusCode;
using testing::ElementsAre;
using testing::HasSubstr;

struct FakeRunner : Runner {
  explicit FakeRunner(int batch_limit = 1) : batch_limit(batch_limit) {}
  Unit unit() const override { return its_unit; }
  int max_batch() const override { return batch_limit; }
  absl::Status Run(std::span<BatchEntry* const> batch, Lane&) override { return run(batch); }

  Unit its_unit = Unit::kCompute;
  int batch_limit;
  std::function<absl::Status(std::span<BatchEntry* const>)> run = [](auto) {
    return absl::OkStatus();
  };
};

struct FakeJob : Job {
  FakeJob(std::string name, Runner& runner, int count = 1)
      : name(std::move(name)), its_runner(runner), entry{.items = count} {}

  absl::StatusOr<Stage> Start() override {
    if (first) return first();
    if (!prepare) return Last();
    return Stage::OnHost(&Timing::prepare_us, [this]() -> absl::StatusOr<Stage> {
      RETURN_IF_ERROR(prepare());
      return Last();
    });
  }
  Stage Last() { return Stage::InBatch(its_runner, entry, Stage::Finished); }

  StatusCode Outcome() {
    finished.wait();
    return status.code();
  }

  std::string name;
  Runner& its_runner;
  BatchEntry entry;
  std::function<Stage()> first;
  std::function<absl::Status()> prepare;
  std::latch finished{1};
  BatchPlace place;
};

std::shared_ptr<Call> CallOf(uint64_t client) {
  auto call = std::make_shared<Call>();
  call->client = client;
  return call;
}

class FairQueueTest : public testing::Test {
 protected:
  Work NewWork(const std::string& name, std::shared_ptr<Call> call, Runner& runner, int items = 1) {
    FakeJob& job = jobs_.emplace_back(name, runner, items);
    return {.job = &job, .call = std::move(call), .stage = job.Last(), .sequence = jobs_.size()};
  }
  // The name of the work that was dropped, if any.
  std::string Push(Work work) {
    const std::optional<Work> dropped = queue_.Push(std::move(work));
    return dropped ? NameOf(*dropped) : "";
  }
  // The names in the next batch, whose jobs are each charged `micros`.
  std::string Pop(double micros = 100) {
    std::string names;
    for (const Work& work : queue_.Pop(now_).batch) {
      names += NameOf(work);
      queue_.Charge(work.call->client, micros);
    }
    return names;
  }
  static std::string NameOf(const Work& work) { return static_cast<FakeJob*>(work.job)->name; }

  std::deque<FakeJob> jobs_;
  FakeRunner single_{1};
  FakeRunner by_four_{4};
  FairQueue queue_;
  Clock::time_point now_;
};

TEST_F(FairQueueTest, BatchesAcrossClientsInTurn) {
  for (const char* name : {"a", "b", "c", "d"}) Push(NewWork(name, CallOf(1), by_four_));
  Push(NewWork("X", CallOf(2), by_four_));
  Push(NewWork("-", CallOf(3), single_));
  EXPECT_EQ(Pop(), "aXbc");
  EXPECT_EQ(Pop(), "-");
  EXPECT_EQ(Pop(), "d");
  EXPECT_TRUE(queue_.empty());
}

TEST_F(FairQueueTest, CountsItemsAndRunsALargeJobAlone) {
  Push(NewWork("a", CallOf(1), by_four_, 3));
  Push(NewWork("b", CallOf(2), by_four_, 9));
  Push(NewWork("c", CallOf(3), by_four_, 1));
  EXPECT_EQ(Pop(), "ac");
  EXPECT_EQ(Pop(), "b");
}

TEST_F(FairQueueTest, SharesTimeNotTurns) {
  for (int i = 0; i < 100; ++i) Push(NewWork("H", CallOf(1), single_));
  for (int i = 0; i < 100; ++i) Push(NewWork("l", CallOf(2), single_));
  std::string order;
  for (int i = 0; i < 55; ++i) {
    order += Pop(0);
    order.back() == 'H' ? queue_.Charge(1, 10'000) : queue_.Charge(2, 1000);
  }
  EXPECT_NEAR(std::ranges::count(order, 'H'), 5, 1) << order;
}

TEST_F(FairQueueTest, ANewcomerGoesNextButEarnsNoCredit) {
  for (int i = 0; i < 20; ++i) Push(NewWork("a", CallOf(1), single_));
  for (int i = 0; i < 10; ++i) Pop();
  for (int i = 0; i < 10; ++i) Push(NewWork("b", CallOf(2), single_));
  std::string order;
  for (int i = 0; i < 6; ++i) order += Pop();
  EXPECT_EQ(order, "bababa");
}

TEST_F(FairQueueTest, AStreamOfNewcomersStarvesNobody) {
  for (int i = 0; i < 10; ++i) Push(NewWork("a", CallOf(1), single_));
  std::string order;
  for (int i = 0; i < 40; ++i) {
    Push(NewWork("n", CallOf(100 + i), single_));
    order += Pop();
  }
  EXPECT_GE(std::ranges::count(order, 'a'), 5) << order;
}

TEST_F(FairQueueTest, OneClientsModelsTakeTurns) {
  FakeRunner other;
  for (const char* name : {"a", "b", "c"}) Push(NewWork(name, CallOf(1), single_));
  Push(NewWork("X", CallOf(1), other));
  EXPECT_EQ(Pop(), "a");
  EXPECT_EQ(Pop(), "X");
}

TEST_F(FairQueueTest, NewestWinsWithinItsOwnCall) {
  const auto camera = CallOf(1);
  const auto live = [&](const char* name, std::shared_ptr<Call> call) {
    Work work = NewWork(name, std::move(call), by_four_);
    work.newest_wins = true;
    return work;
  };
  EXPECT_EQ(Push(NewWork("k", camera, by_four_)), "");
  EXPECT_EQ(Push(live("X", CallOf(1))), "");
  EXPECT_EQ(Push(live("a", camera)), "");
  Work overtaken = live("b", camera);
  EXPECT_EQ(Push(live("c", camera)), "a");
  EXPECT_EQ(Push(std::move(overtaken)), "b");
  EXPECT_EQ(Pop(), "kXc");
  EXPECT_TRUE(queue_.empty());
  EXPECT_EQ(jobs_[2].status.code(), StatusCode::kAborted);
  EXPECT_EQ(jobs_[3].status.code(), StatusCode::kAborted);
}

class ExecutorTest : public testing::Test {
 protected:
  void Start(int lanes = 1, int decoder_lanes = 1) {
    executor_ = Executor::Start(gpu_, {.lanes = {lanes, decoder_lanes},
                                       .hang_timeout = 60s,
                                       .borrow_thread = borrow_thread_,
                                       .now = [&] { return now_.load(); }})
                    .value();
    first_queue_ = gpu_.queues.front();
    blocker_.run = [&](auto) {
      blocking_.release();
      unblock_.acquire();
      return absl::OkStatus();
    };
  }

  FakeJob& Submit(Runner& runner, std::shared_ptr<Call> call = CallOf(1),
                  std::function<absl::Status()> prepare = nullptr) {
    FakeJob& job = jobs_.emplace_back("", runner);
    job.prepare = std::move(prepare);
    return Submit(job, std::move(call));
  }
  FakeJob& Submit(FakeJob& job, std::shared_ptr<Call> call) {
    executor_->Submit({.job = &job, .call = std::move(call), .done = [&job](BatchPlace place) {
                         job.place = place;
                         job.finished.count_down();
                       }});
    return job;
  }

  void BlockALane() {
    Submit(blocker_, CallOf(99));
    blocking_.acquire();
  }
  // The test's thread then runs `borrowed_` when it likes.
  void LendThread() {
    borrow_thread_ = [&](absl::AnyInvocable<void()> task) {
      borrowed_ = std::move(task);
      return true;
    };
  }
  void Advance(Clock::duration time) { now_ = now_.load() + time; }

  std::atomic<Clock::time_point> now_;
  std::counting_semaphore<> blocking_{0};
  std::counting_semaphore<> unblock_{0};
  FakeRunner blocker_;
  FakeRunner runner_{8};
  std::deque<FakeJob> jobs_;
  std::function<bool(absl::AnyInvocable<void()>)> borrow_thread_;
  absl::AnyInvocable<void()> borrowed_;
  FakeQueue* first_queue_ = nullptr;
  FakeGpu gpu_;
  std::unique_ptr<Executor> executor_;
};

TEST_F(ExecutorTest, AnIdleLaneWaitsForNothing) {
  Start(2);
  BlockALane();
  FakeJob& job = Submit(runner_);
  EXPECT_EQ(job.Outcome(), StatusCode::kOk);
  EXPECT_EQ(job.place.items, 1);
  EXPECT_EQ(job.timing.queue_us, 0);
  unblock_.release();
}

TEST_F(ExecutorTest, ABorrowedThreadThatComesLateFindsItsJobDone) {
  LendThread();
  Start(2);
  FakeJob& first = Submit(runner_);
  ASSERT_TRUE(borrowed_);
  FakeJob& second = Submit(runner_);  // Wakes a lane.
  EXPECT_EQ(first.Outcome(), StatusCode::kOk);
  EXPECT_EQ(second.Outcome(), StatusCode::kOk);
  borrowed_();
}

TEST_F(ExecutorTest, WhatWaitsForABorrowedThreadsLaneRunsNext) {
  LendThread();
  Start();
  Submit(blocker_);
  const std::jthread lender(std::move(borrowed_));
  blocking_.acquire();
  FakeJob& next = Submit(runner_);
  EXPECT_FALSE(next.finished.try_wait());
  unblock_.release();
  EXPECT_EQ(next.Outcome(), StatusCode::kOk);
}

TEST_F(ExecutorTest, WhatWaitsRunsTogetherAndFailsAlone) {
  Start();
  runner_.run = [](std::span<BatchEntry* const> batch) {
    batch[1]->status = absl::InvalidArgumentError("bad frame");
    return absl::OkStatus();
  };
  BlockALane();
  FakeJob& a = Submit(runner_, CallOf(1));
  Advance(2ms);
  FakeJob& b = Submit(runner_, CallOf(2));
  FakeJob& c = Submit(runner_, CallOf(3));
  Advance(1ms);
  unblock_.release();
  EXPECT_THAT((std::vector{a.Outcome(), b.Outcome(), c.Outcome()}),
              ElementsAre(StatusCode::kOk, StatusCode::kInvalidArgument, StatusCode::kOk));
  EXPECT_EQ(c.place.items, 3);
  EXPECT_EQ(a.place.first + b.place.first + c.place.first, 1);
  EXPECT_EQ(a.timing.queue_us, 3000);
  EXPECT_EQ(c.timing.queue_us, 1000);
}

TEST_F(ExecutorTest, ExpiredAndCancelledJobsNeverRun) {
  Start();
  BlockALane();
  const auto hurried = CallOf(1);
  hurried->deadline = now_.load() + 5ms;
  const auto fickle = CallOf(2);
  FakeJob& expired = Submit(runner_, hurried);
  FakeJob& cancelled = Submit(runner_, fickle);
  FakeJob& wanted = Submit(runner_);
  Advance(5ms);
  fickle->cancelled = true;
  unblock_.release();
  EXPECT_EQ(expired.Outcome(), StatusCode::kDeadlineExceeded);
  EXPECT_EQ(cancelled.Outcome(), StatusCode::kCancelled);
  EXPECT_EQ(wanted.Outcome(), StatusCode::kOk);
  EXPECT_EQ(wanted.place.items, 1);
}

TEST_F(ExecutorTest, PreparingHoldsUpNobodyElse) {
  Start();
  FakeJob& slow = Submit(runner_, CallOf(1), [&] {
    blocking_.release();
    unblock_.acquire();
    Advance(7ms);
    return absl::OkStatus();
  });
  blocking_.acquire();
  EXPECT_EQ(Submit(runner_).Outcome(), StatusCode::kOk);
  FakeJob& bad = Submit(runner_, CallOf(2), [] { return absl::InvalidArgumentError("no JPEG"); });
  EXPECT_EQ(bad.Outcome(), StatusCode::kInvalidArgument);
  EXPECT_EQ(bad.place.items, 0);
  unblock_.release();
  EXPECT_EQ(slow.Outcome(), StatusCode::kOk);
  EXPECT_EQ(slow.timing.prepare_us, 7000);
}

TEST_F(ExecutorTest, OneClientNeverTakesEveryWorker) {
  Start();
  constexpr int kSlowJobs = 5;
  for (int i = 0; i < kSlowJobs; ++i) Submit(runner_, CallOf(1), [&] { return blocker_.run({}); });
  blocking_.acquire();
  FakeJob& other = Submit(runner_, CallOf(2), [] { return absl::OkStatus(); });
  EXPECT_EQ(other.Outcome(), StatusCode::kOk);
  unblock_.release(kSlowJobs);
  for (FakeJob& job : jobs_) EXPECT_EQ(job.Outcome(), StatusCode::kOk);
}

TEST_F(ExecutorTest, OnlyAnErrorThatPersistsIsFatal) {
  Start();
  FakeRunner failing;
  failing.run = [](auto) { return absl::ResourceExhaustedError("out of memory"); };
  EXPECT_EQ(Submit(failing).Outcome(), StatusCode::kResourceExhausted);
  EXPECT_EQ(Submit(runner_).Outcome(), StatusCode::kOk);
  EXPECT_TRUE(executor_->health().ok());

  failing.run = [&](auto) {
    first_queue_->broken = true;
    return first_queue_->Wait();
  };
  EXPECT_EQ(Submit(failing).Outcome(), StatusCode::kUnavailable);
  EXPECT_EQ(Submit(runner_).Outcome(), StatusCode::kUnavailable);
  EXPECT_THAT(executor_->health().message(), HasSubstr("illegal address"));
}

TEST_F(ExecutorTest, ReportsAHangWhileAPlanIsBuilt) {
  Start();
  FakeJob& stuck = Submit(runner_, CallOf(1), [&] {
    blocking_.release();
    unblock_.acquire();
    return absl::OkStatus();
  });
  blocking_.acquire();
  Advance(600s);
  EXPECT_TRUE(executor_->health().ok());
  Advance(1s);
  EXPECT_THAT(executor_->health().message(), HasSubstr("hangs"));
  unblock_.release();
  EXPECT_EQ(stuck.Outcome(), StatusCode::kOk);
}

TEST_F(ExecutorTest, ReportsAHang) {
  Start();
  BlockALane();
  Advance(60s);
  EXPECT_TRUE(executor_->health().ok());
  Advance(1s);
  EXPECT_THAT(executor_->health().message(), HasSubstr("hangs"));
  unblock_.release();
}

TEST_F(ExecutorTest, FinishesItsWorkBeforeItGoes) {
  Start(3);
  for (int i = 0; i < 500; ++i) Submit(runner_, CallOf(i % 7), [] { return absl::OkStatus(); });
  executor_.reset();
  for (FakeJob& job : jobs_) EXPECT_GE(job.place.items, 1);
}

TEST_F(ExecutorTest, AJobGoesThroughItsStagesAndAddsUpTheirTimes) {
  Start();
  FakeRunner decoder;
  decoder.its_unit = Unit::kJpegDecoder;
  std::string trail;
  const auto note = [&](char mark, double Timing::* time) {
    return [&trail, mark, time](std::span<BatchEntry* const> batch) {
      trail += mark;
      batch[0]->timing = {};
      batch[0]->timing.*time = 10;
      return absl::OkStatus();
    };
  };
  decoder.run = note('d', &Timing::decode_us);
  runner_.run = note('c', &Timing::compute_us);
  FakeJob& job = jobs_.emplace_back("", runner_);
  job.first = [&] {
    return Stage::InBatch(decoder, job.entry, [&] {
      return Stage::InBatch(runner_, job.entry, [&] {
        return Stage::OnHost(&Timing::prepare_us, [&] {
          trail += 'h';
          return job.Last();
        });
      });
    });
  };
  Submit(job, CallOf(1));
  executor_.reset();
  EXPECT_EQ(job.Outcome(), StatusCode::kOk);
  EXPECT_EQ(trail, "dchc");
  EXPECT_EQ(job.timing.decode_us, 10);
  EXPECT_EQ(job.timing.compute_us, 20);
}

TEST_F(ExecutorTest, ABusyDecoderHoldsUpNoComputing) {
  Start();
  blocker_.its_unit = Unit::kJpegDecoder;
  BlockALane();
  EXPECT_EQ(Submit(runner_).Outcome(), StatusCode::kOk);
  unblock_.release();
}

TEST_F(ExecutorTest, ADecodersLaneWaitsForAsManyJobsAsLanesAreBusy) {
  Start(1, 3);
  blocker_.its_unit = runner_.its_unit = Unit::kJpegDecoder;
  size_t batch_size = 0;
  runner_.run = [&](std::span<BatchEntry* const> batch) {
    batch_size = batch.size();
    return absl::OkStatus();
  };
  BlockALane();
  BlockALane();
  FakeJob& first = Submit(runner_);
  EXPECT_EQ(Submit(runner_).Outcome(), StatusCode::kOk);
  EXPECT_EQ(first.Outcome(), StatusCode::kOk);
  EXPECT_EQ(batch_size, 2);

  FakeJob& lone = Submit(runner_);
  unblock_.release();
  EXPECT_EQ(lone.Outcome(), StatusCode::kOk);
  unblock_.release();
}

TEST_F(ExecutorTest, AnsweringDoesNotHoldTheLane) {
  Start();
  BlockALane();
  FakeJob& slow = jobs_.emplace_back("", runner_);
  slow.first = [&] {
    return Stage::InBatch(runner_, slow.entry, [&] {
      blocker_.run({}).IgnoreError();
      return Stage::Finished();
    });
  };
  Submit(slow, CallOf(1));
  Submit(runner_, CallOf(2));
  unblock_.release();
  blocking_.acquire();
  EXPECT_EQ(Submit(runner_, CallOf(3)).Outcome(), StatusCode::kOk);
  unblock_.release();
  EXPECT_EQ(slow.Outcome(), StatusCode::kOk);
}

}  // namespace
}  // namespace convlane::device
