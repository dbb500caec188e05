// The scheduler on a fake clock and a fake device. Nothing here sleeps.
#include <gmock/gmock.h>

#include <atomic>
#include <deque>
#include <latch>
#include <semaphore>
#include <string>
#include <vector>

#include "server/schedule/admission.h"
#include "server/schedule/fair_queue.h"
#include "server/schedule/scheduler.h"
#include "tests/schedule/fake_queue.h"

namespace convlane::schedule {
namespace {

using namespace std::chrono_literals;
using absl::StatusCode;
using testing::ElementsAre;
using testing::HasSubstr;

struct FakeRunner : Runner {
  explicit FakeRunner(int batch_limit = 1) : batch_limit(batch_limit) {}
  int max_batch() const override { return batch_limit; }
  absl::Status Run(std::span<Job* const> batch, const Lane&) override { return run(batch); }

  int batch_limit;
  std::function<absl::Status(std::span<Job* const>)> run = [](auto) { return absl::OkStatus(); };
};

struct FakeJob : Job {
  FakeJob(std::string name, Runner& runner, int count = 1)
      : name(std::move(name)), its_runner(runner), count(count) {}
  bool needs_preparing() const override { return prepare != nullptr; }
  absl::Status Prepare() override { return prepare(); }
  Runner& runner() override { return its_runner; }
  int items() const override { return count; }

  StatusCode Outcome() {
    finished.wait();
    return status.code();
  }

  std::string name;
  Runner& its_runner;
  int count;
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
    return {.job = &jobs_.emplace_back(name, runner, items),
            .call = std::move(call),
            .sequence = jobs_.size()};
  }
  // The name of the work that was dropped, if any.
  std::string Push(Work work) {
    Runner& runner = work.job->runner();
    const std::optional<Work> dropped = queue_.Push(std::move(work), &runner);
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

class SchedulerTest : public testing::Test {
 protected:
  void Start(int lanes = 1) {
    std::vector<std::unique_ptr<Queue>> queues;
    for (int lane = 0; lane < lanes; ++lane) queues.push_back(std::make_unique<FakeQueue>());
    first_queue_ = static_cast<FakeQueue*>(queues.front().get());
    scheduler_.emplace(std::move(queues), Scheduler::Options{.hang_timeout = 60s,
                                                             .borrow_thread = borrow_thread_,
                                                             .now = [&] { return now_.load(); }});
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
    scheduler_->Submit({.job = &job, .call = std::move(call), .done = [&job](BatchPlace place) {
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
  std::optional<Scheduler> scheduler_;
};

TEST_F(SchedulerTest, AnIdleLaneWaitsForNothing) {
  Start(2);
  BlockALane();
  FakeJob& job = Submit(runner_);
  EXPECT_EQ(job.Outcome(), StatusCode::kOk);
  EXPECT_EQ(job.place.items, 1);
  EXPECT_EQ(job.timing.queue_us, 0);
  unblock_.release();
}

TEST_F(SchedulerTest, ABorrowedThreadThatComesLateFindsItsJobDone) {
  LendThread();
  Start(2);
  FakeJob& first = Submit(runner_);
  ASSERT_TRUE(borrowed_);
  FakeJob& second = Submit(runner_);  // Wakes a lane.
  EXPECT_EQ(first.Outcome(), StatusCode::kOk);
  EXPECT_EQ(second.Outcome(), StatusCode::kOk);
  borrowed_();
}

TEST_F(SchedulerTest, WhatWaitsForABorrowedThreadsLaneRunsNext) {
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

TEST_F(SchedulerTest, WhatWaitsRunsTogetherAndFailsAlone) {
  Start();
  runner_.run = [](std::span<Job* const> batch) {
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

TEST_F(SchedulerTest, ExpiredAndCancelledJobsNeverRun) {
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

TEST_F(SchedulerTest, PreparingHoldsUpNobodyElse) {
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

TEST_F(SchedulerTest, OneClientNeverTakesEveryWorker) {
  Start();
  constexpr int kSlowJobs = 5;
  for (int i = 0; i < kSlowJobs; ++i) Submit(runner_, CallOf(1), [&] { return blocker_.run({}); });
  blocking_.acquire();
  FakeJob& other = Submit(runner_, CallOf(2), [] { return absl::OkStatus(); });
  EXPECT_EQ(other.Outcome(), StatusCode::kOk);
  unblock_.release(kSlowJobs);
  for (FakeJob& job : jobs_) EXPECT_EQ(job.Outcome(), StatusCode::kOk);
}

TEST_F(SchedulerTest, OnlyAnErrorThatPersistsIsFatal) {
  Start();
  FakeRunner failing;
  failing.run = [](auto) { return absl::ResourceExhaustedError("out of memory"); };
  EXPECT_EQ(Submit(failing).Outcome(), StatusCode::kResourceExhausted);
  EXPECT_EQ(Submit(runner_).Outcome(), StatusCode::kOk);
  EXPECT_TRUE(scheduler_->health().ok());

  failing.run = [&](auto) {
    first_queue_->broken = true;
    return first_queue_->Wait();
  };
  EXPECT_EQ(Submit(failing).Outcome(), StatusCode::kUnavailable);
  EXPECT_EQ(Submit(runner_).Outcome(), StatusCode::kUnavailable);
  EXPECT_THAT(scheduler_->health().message(), HasSubstr("illegal address"));
}

TEST_F(SchedulerTest, ReportsAHangWhileAPlanIsBuilt) {
  Start();
  FakeJob& stuck = Submit(runner_, CallOf(1), [&] {
    blocking_.release();
    unblock_.acquire();
    return absl::OkStatus();
  });
  blocking_.acquire();
  Advance(600s);
  EXPECT_TRUE(scheduler_->health().ok());
  Advance(1s);
  EXPECT_THAT(scheduler_->health().message(), HasSubstr("hangs"));
  unblock_.release();
  EXPECT_EQ(stuck.Outcome(), StatusCode::kOk);
}

TEST_F(SchedulerTest, ReportsAHang) {
  Start();
  BlockALane();
  Advance(60s);
  EXPECT_TRUE(scheduler_->health().ok());
  Advance(1s);
  EXPECT_THAT(scheduler_->health().message(), HasSubstr("hangs"));
  unblock_.release();
}

TEST_F(SchedulerTest, FinishesItsWorkBeforeItGoes) {
  Start(3);
  for (int i = 0; i < 500; ++i) Submit(runner_, CallOf(i % 7), [] { return absl::OkStatus(); });
  scheduler_.reset();
  for (FakeJob& job : jobs_) EXPECT_GE(job.place.items, 1);
}

class AdmissionTest : public testing::Test {
 protected:
  absl::Status Admit(int connection, int64_t bytes = 0) {
    auto& account = accounts_[connection];
    if (account == nullptr) account = std::make_shared<Admission::Account>();
    absl::Status status = tickets_.emplace_back(admission_, account).Admit(bytes);
    if (!status.ok()) tickets_.pop_back();
    return status;
  }
  int AdmitAll(int connection, int64_t bytes) {
    int count = 0;
    while (Admit(connection, bytes).ok()) ++count;
    return count;
  }

  Admission admission_{{.requests = 16, .bytes = 1000, .unsent_bytes = 600}};
  std::map<int, std::shared_ptr<Admission::Account>> accounts_;
  std::deque<Admission::Ticket> tickets_;
};

TEST_F(AdmissionTest, EachConnectionLeavesRoomForTheNext) {
  EXPECT_THAT((std::vector{AdmitAll(1, 0), AdmitAll(2, 0), AdmitAll(3, 0), AdmitAll(4, 0),
                           AdmitAll(5, 0), AdmitAll(6, 0)}),
              ElementsAre(8, 4, 2, 1, 1, 0));
  EXPECT_THAT(Admit(6).message(), HasSubstr("--max-requests"));
  tickets_.clear();
  EXPECT_EQ(admission_.usage().requests, 0);
  EXPECT_EQ(AdmitAll(6, 0), 8);
}

TEST_F(AdmissionTest, BytesAreBoundedWithResults) {
  EXPECT_EQ(AdmitAll(1, 200), 3);
  EXPECT_THAT(Admit(2, 401).message(), HasSubstr("--max-admitted"));
  ASSERT_TRUE(Admit(2, 100).ok());
  EXPECT_EQ(tickets_.back().Reserve(301).code(), StatusCode::kResourceExhausted);
  EXPECT_TRUE(tickets_.back().Reserve(300).ok());
  EXPECT_EQ(admission_.usage().bytes, 1000);
}

TEST_F(AdmissionTest, NewConnectionsCannotPileUpUnreadReplies) {
  for (int connection = 0; connection < 100; ++connection) {
    ASSERT_TRUE(Admit(connection).ok());
    if (tickets_.back().Reserve(500).ok()) {
      tickets_.back().HoldReply(500);
    } else {
      tickets_.pop_back();
    }
  }
  EXPECT_EQ(admission_.usage().unsent_bytes, 1000);
  ASSERT_TRUE(Admit(100).ok());
  EXPECT_THAT(tickets_.back().Reserve(201).message(), HasSubstr("--max-unsent is 200"));
  EXPECT_TRUE(tickets_.back().Reserve(200).ok());
}

TEST_F(AdmissionTest, UnreadRepliesCountAgainstTheirOwnConnection) {
  for (int connection = 0; connection < 100; ++connection) {
    ASSERT_TRUE(Admit(connection, 900).ok());
    tickets_.back().HoldReply(301);
    EXPECT_THAT(Admit(connection).message(), HasSubstr("--max-unsent"));
  }
  EXPECT_EQ(AdmitAll(100, 0), 8);
  tickets_.pop_front();
  EXPECT_TRUE(Admit(0).ok());
  tickets_.clear();
  EXPECT_EQ(admission_.usage().unsent_bytes, 0);
}

// Bytes that differ with their place and with `size`, in pieces of an odd length.
}  // namespace
}  // namespace convlane::schedule
