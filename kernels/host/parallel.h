// The process's one team of OpenMP threads, which host loops and oneDNN share.
//
// OpenMP keeps a team for every thread that ever starts a parallel loop. Once those outnumber the
// cores, all their threads sleep at each barrier instead of spinning, and every layer of a network
// pays for waking them. So only one thread, the leader, starts parallel loops.
#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"

namespace convlane::host {

// OMP_NUM_THREADS, or else the cores that the process may use, within its container's quota.
int TeamSize();

// Runs `work` on the leader and waits for it, passing on what it throws. Callers take turns.
void RunOnLeader(absl::FunctionRef<void()> work);

// Runs `work` here, with OpenMP set to `threads`. That setting is each thread's own, and starts at
// all of the machine's cores.
void RunWithThreads(int threads, absl::FunctionRef<void()> work);

// While one lives, this thread and its parallel loops take subnormal floats as zero. Trained
// networks have dead channels whose products are that small, and each takes an Intel core about a
// hundred cycles. For sums of products, where such a term changes nothing.
class FlushSubnormals {
 public:
  FlushSubnormals();
  FlushSubnormals(const FlushSubnormals&) = delete;
  FlushSubnormals& operator=(const FlushSubnormals&) = delete;
  ~FlushSubnormals();

 private:
  unsigned before_;
};

// Calls `work(begin, end)` on ranges that cover [0, count): on the leader one for each thread, and
// elsewhere just one. `cost` is about how many elements the loop touches; a cheap one is not split.
void ParallelFor(int64_t count, int64_t cost, absl::FunctionRef<void(int64_t, int64_t)> work);

}  // namespace convlane::host
