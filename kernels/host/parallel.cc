#include "kernels/host/parallel.h"

#include <omp.h>

namespace convlane::host {

void ParallelFor(int64_t count, int64_t cost, absl::FunctionRef<void(int64_t, int64_t)> work) {
  // A few microseconds of work, which is what starting and joining the threads takes.
  constexpr int64_t kWorthThreads = 16384;
  if (count == 1 || cost < kWorthThreads || omp_in_parallel() != 0) {
    work(0, count);
    return;
  }
#pragma omp parallel
  {
    const int64_t begin = count * omp_get_thread_num() / omp_get_num_threads();
    const int64_t end = count * (omp_get_thread_num() + 1) / omp_get_num_threads();
    if (begin < end) work(begin, end);
  }
}

}  // namespace convlane::host
