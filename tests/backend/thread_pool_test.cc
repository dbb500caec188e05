#include "kernels/backend/thread_pool.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <latch>
#include <vector>

namespace convlane {
namespace {

TEST(ThreadPool, RunsTasksInOrderAndFinishesThemBeforeItGoes) {
  std::vector<int> order;
  {
    ThreadPool pool(1);
    for (int i = 0; i < 1000; ++i) pool.Post([&order, i] { order.push_back(i); });
  }
  EXPECT_EQ(order.size(), 1000);
  EXPECT_TRUE(std::ranges::is_sorted(order));
}

TEST(ThreadPool, ALoopVisitsEachIndexOnce) {
  for (const int threads : {0, 3}) {
    ThreadPool pool(threads);
    for (int count = 0; count < 200; ++count) {
      std::vector<int> visits(count);
      pool.ForEach(count, [&](int64_t i) { ++visits[i]; });
      ASSERT_EQ(std::ranges::count(visits, 1), count);
    }
  }
}

TEST(ThreadPool, ALoopDoesNotWaitForABusyThread) {
  std::latch may_end(1);
  ThreadPool pool(1);
  pool.Post([&] { may_end.wait(); });
  int sum = 0;
  pool.ForEach(4, [&](int64_t i) { sum += i; });
  may_end.count_down();
  EXPECT_EQ(sum, 6);
}

}  // namespace
}  // namespace convlane
