#include "kernels/backend/thread_pool.h"

#include <immintrin.h>

#include <algorithm>
#include <memory>
#include <utility>

#include "kernels/backend/resources.h"

namespace convlane {
namespace {

// A helper may come after the loop has ended. It then finds no index, and does not touch `work`.
struct Loop {
  Loop(int64_t count, absl::FunctionRef<void(int64_t)> work)
      : count(count), work(work), unfinished(count) {}

  void TakeTurns() {
    for (int64_t i = next++; i < count; i = next++) {
      work(i);
      if (--unfinished == 0) unfinished.notify_one();
    }
  }

  const int64_t count;
  const absl::FunctionRef<void(int64_t)> work;
  std::atomic<int64_t> next = 0;
  std::atomic<int64_t> unfinished;
};

}  // namespace

ThreadPool::ThreadPool(int64_t threads, std::chrono::microseconds linger) : linger_(linger) {
  for (int64_t i = 0; i < threads; ++i) threads_.emplace_back([this] { Serve(); });
}

ThreadPool::~ThreadPool() {
  const std::scoped_lock lock(mutex_);
  is_closed_ = true;
  posted_.notify_all();
}

void ThreadPool::Post(absl::AnyInvocable<void()> task) {
  {
    const std::scoped_lock lock(mutex_);
    tasks_.push_back(std::move(task));
    has_tasks_ = true;
  }
  posted_.notify_one();
}

void ThreadPool::ForEach(int64_t count, absl::FunctionRef<void(int64_t)> work) {
  const auto loop = std::make_shared<Loop>(count, work);
  if (const int64_t helpers = std::min(count - 1, std::ssize(threads_)); helpers > 0) {
    {
      const std::scoped_lock lock(mutex_);
      for (int64_t i = 0; i < helpers; ++i) tasks_.emplace_back([loop] { loop->TakeTurns(); });
      has_tasks_ = true;
    }
    posted_.notify_all();
  }
  loop->TakeTurns();
  Linger([&] { return loop->unfinished == 0; });
  while (const int64_t unfinished = loop->unfinished) loop->unfinished.wait(unfinished);
}

void ThreadPool::Serve() {
  while (true) {
    Linger([&] { return has_tasks_.load(); });
    std::unique_lock lock(mutex_);
    posted_.wait(lock, [&] { return is_closed_ || !tasks_.empty(); });
    if (tasks_.empty()) return;
    absl::AnyInvocable<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    has_tasks_ = !tasks_.empty();
    lock.unlock();
    task();
  }
}

void ThreadPool::Linger(absl::FunctionRef<bool()> is_over) const {
  const auto until = std::chrono::steady_clock::now() + linger_;
  while (!is_over() && std::chrono::steady_clock::now() < until) _mm_pause();
}

void OnThreads(int64_t count, int64_t most_threads, absl::FunctionRef<void(int64_t)> work) {
  ThreadPool(std::min<int64_t>({count, most_threads, UsableCores()}) - 1).ForEach(count, work);
}

}  // namespace convlane
