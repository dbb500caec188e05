// Makes calls that may never return, as any call to a hung mount may, without hanging with them.
#pragma once

#include <chrono>
#include <ctime>
#include <future>
#include <memory>
#include <thread>
#include <type_traits>
#include <utility>

#include "absl/functional/any_invocable.h"

namespace convlane::models {

// Runs one task at a time. A task that has stalled is never waited for, so it must own what it
// uses.
class ErrandThread {
 public:
  ErrandThread();
  ~ErrandThread();

  void Start(absl::AnyInvocable<void()> task);
  // Whether it has used no processor time for that long. A slow task is not a stalled one.
  bool HasStalled(std::chrono::milliseconds patience);
  bool ever_stalled() const { return ever_stalled_; }

 private:
  struct Mailbox;

  std::shared_ptr<Mailbox> mailbox_;
  std::thread thread_;
  timespec used_{};
  std::chrono::steady_clock::time_point last_progress_;
  bool ever_stalled_ = false;
};

template <class Result>
class Errand {
 public:
  Errand(std::shared_ptr<ErrandThread> thread, std::future<Result> result)
      : thread_(std::move(thread)), result_(std::move(result)) {}

  // Waits until it is done, which is true, or has stalled for `patience`.
  bool Await(std::chrono::milliseconds patience) {
    while (!IsDone() && !thread_->HasStalled(patience)) result_.wait_for(patience / 8);
    return IsDone();
  }
  bool HasStalled(std::chrono::milliseconds patience) {
    return !IsDone() && thread_->HasStalled(patience);
  }
  Result Take() { return result_.get(); }  // Once, when it is done.

 private:
  bool IsDone() const {
    return result_.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  }

  std::shared_ptr<ErrandThread> thread_;
  std::future<Result> result_;
};

// Errands share a thread until one stalls and keeps it. Await each before starting the next.
class Errands {
 public:
  template <class Task, class Result = std::invoke_result_t<Task>>
  Errand<Result> Start(Task task) {
    if (!thread_ || thread_->ever_stalled()) thread_ = std::make_shared<ErrandThread>();
    std::packaged_task<Result()> packaged(std::move(task));
    Errand<Result> errand(thread_, packaged.get_future());
    thread_->Start(std::move(packaged));
    return errand;
  }

 private:
  std::shared_ptr<ErrandThread> thread_;
};

}  // namespace convlane::models
