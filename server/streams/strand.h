// Runs tasks one at a time and in order, with no thread of its own.
#pragma once

#include <deque>
#include <mutex>
#include <utility>

#include "absl/functional/any_invocable.h"

namespace convlane::streams {

// Thread-safe. No lock is held while a task runs, so a task may post another.
class Strand {
 public:
  // Never waits. If a task is running, its thread runs this one too. The caller keeps the strand
  // alive until this returns.
  void Post(absl::AnyInvocable<void()> task) {
    std::unique_lock lock(mutex_);
    tasks_.push_back(std::move(task));
    if (std::exchange(is_running_, true)) return;
    while (!tasks_.empty()) {
      task = std::move(tasks_.front());
      tasks_.pop_front();
      lock.unlock();
      std::exchange(task, nullptr)();
      lock.lock();
    }
    is_running_ = false;
  }

 private:
  std::mutex mutex_;
  std::deque<absl::AnyInvocable<void()>> tasks_;
  bool is_running_ = false;
};

}  // namespace convlane::streams
