#include "kernels/host/parallel.h"

#include <immintrin.h>
#include <omp.h>

#include <algorithm>
#include <cstdlib>
#include <future>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "kernels/backend/resources.h"
#include "kernels/backend/thread_pool.h"

namespace convlane::host {
namespace {

constexpr unsigned kFlushing = _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON;

thread_local bool is_leader = false;

// It lives until the process ends, as OpenMP's threads do.
ThreadPool& StartLeader() {
  auto& leader = *new ThreadPool(1);
  leader.Post([] {
    is_leader = true;
    omp_set_num_threads(TeamSize());
  });
  return leader;
}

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
  static ThreadPool& leader = StartLeader();
  std::packaged_task<void()> task(work);
  std::future<void> done = task.get_future();
  leader.Post(std::move(task));
  done.get();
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
