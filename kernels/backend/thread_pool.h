// A fixed set of threads that run tasks, and share loops with their callers.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <mutex>
#include <thread>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/functional/function_ref.h"

namespace convlane {

// Thread-safe.
class ThreadPool {
 public:
  // A thread that has nothing to do spins for `linger` before it sleeps.
  explicit ThreadPool(int64_t threads, std::chrono::microseconds linger = {});
  // Finishes the tasks that it has.
  ~ThreadPool();

  // Never waits. Tasks start in the order in which they were posted, so it needs a thread.
  void Post(absl::AnyInvocable<void()> task);

  // Calls `work(i)` for each i below `count`, and waits for them all. The caller takes part, and
  // never waits for a thread that is busy or has yet to wake.
  void ForEach(int64_t count, absl::FunctionRef<void(int64_t)> work);

  bool has_threads() const { return !threads_.empty(); }

 private:
  void Serve();
  void Linger(absl::FunctionRef<bool()> is_over) const;

  const std::chrono::microseconds linger_;
  std::mutex mutex_;
  std::condition_variable posted_;
  std::deque<absl::AnyInvocable<void()>> tasks_;
  std::atomic<bool> has_tasks_ = false;  // For threads that spin without the mutex.
  bool is_closed_ = false;
  std::vector<std::jthread> threads_;
};

// ForEach, on this thread and a pool that is made for it, with at most a thread for each core.
void OnThreads(int64_t count, int64_t most_threads, absl::FunctionRef<void(int64_t)> work);

}  // namespace convlane
