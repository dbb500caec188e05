// Spreads the slow parts of preparing a plan over the cores.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <thread>
#include <vector>

#include "kernels/backend/resources.h"

namespace convlane {

// Calls `work(i)` for each i below `count`, on this thread and new ones, and waits for them all.
template <class Work>
void OnThreads(int64_t count, int64_t most_threads, const Work& work) {
  std::atomic<int64_t> next = 0;
  const auto take_turns = [&] {
    for (int64_t i = next++; i < count; i = next++) work(i);
  };
  const int64_t threads = std::min<int64_t>({count, most_threads, UsableCores()});
  std::vector<std::jthread> helpers;
  for (int64_t i = 1; i < threads; ++i) helpers.emplace_back(take_turns);
  take_turns();
}

}  // namespace convlane
