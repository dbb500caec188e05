#include "kernels/host/parallel.h"

#include <immintrin.h>
#include <omp.h>

#include <algorithm>
#include <condition_variable>
#include <cstdlib>
#include <future>
#include <mutex>
#include <queue>
#include <thread>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "kernels/backend/resources.h"

namespace convlane::host {
namespace {

constexpr unsigned kFlushing = _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON;

thread_local bool is_leader = false;

class Leader {
 public:
  Leader() { std::thread(&Leader::Serve, this).detach(); }

  std::future<void> Submit(absl::FunctionRef<void()> work) {
    std::packaged_task<void()> task(work);
    std::future<void> done = task.get_future();
    {
      const std::scoped_lock lock(mutex_);
      tasks_.push(std::move(task));
    }
    submitted_.notify_one();
    return done;
  }

 private:
  [[noreturn]] void Serve() {
    is_leader = true;
    omp_set_num_threads(TeamSize());
    while (true) Next()();
  }

  std::packaged_task<void()> Next() {
    std::unique_lock lock(mutex_);
    submitted_.wait(lock, [&] { return !tasks_.empty(); });
    std::packaged_task<void()> task = std::move(tasks_.front());
    tasks_.pop();
    return task;
  }

  std::mutex mutex_;
  std::condition_variable submitted_;
  std::queue<std::packaged_task<void()>> tasks_;
};

}  // namespace

int TeamSize() {
  static const int kSize =
      std::getenv("OMP_NUM_THREADS") != nullptr
          ? omp_get_max_threads()
          : static_cast<int>(std::min<int64_t>(omp_get_num_procs(), ReadContainerLimits().cores));
  return kSize;
}

void RunOnLeader(absl::FunctionRef<void()> work) {
  if (is_leader) return work();
  static auto* const leader = new Leader;  // Lives until the process ends, as OpenMP's threads do.
  leader->Submit(work).get();
}

void RunWithThreads(int threads, absl::FunctionRef<void()> work) {
  const absl::Cleanup restore = [before = omp_get_max_threads()] { omp_set_num_threads(before); };
  omp_set_num_threads(threads);
  work();
}

FlushSubnormals::FlushSubnormals() : before_(_mm_getcsr()) { _mm_setcsr(before_ | kFlushing); }
FlushSubnormals::~FlushSubnormals() { _mm_setcsr(before_); }

void ParallelFor(int64_t count, int64_t cost, absl::FunctionRef<void(int64_t, int64_t)> work) {
  // A few microseconds of work, which is what starting and joining the threads takes.
  constexpr int64_t kWorthThreads = 16384;
  if (!is_leader || count == 1 || cost < kWorthThreads || omp_in_parallel() != 0) {
    work(0, count);
    return;
  }
  const unsigned mode = _mm_getcsr();
#pragma omp parallel
  {
    _mm_setcsr(mode);
    const int64_t begin = count * omp_get_thread_num() / omp_get_num_threads();
    const int64_t end = count * (omp_get_thread_num() + 1) / omp_get_num_threads();
    if (begin < end) work(begin, end);
    // oneDNN's loops do not pass the mode on, so the other threads wait in the one that they need.
    if (omp_get_thread_num() != 0) _mm_setcsr(mode | kFlushing);
  }
}

}  // namespace convlane::host
