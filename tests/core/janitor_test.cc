#include "server/core/janitor.h"

#include <gtest/gtest.h>

namespace convlane::core {
namespace {

using enum IdlePolicy::Chore;
constexpr int64_t kMiB = 1 << 20;

TEST(IdlePolicyTest, LeavesABusyServerAlone) {
  IdlePolicy policy;
  for (int second = 0; second < 1000; ++second) {
    const IdlePolicy::Look look{.was_busy = second % 2 == 0, .resident_bytes = second * 100 * kMiB};
    ASSERT_EQ(policy.Next(look), kNone) << second;
  }
}

TEST(IdlePolicyTest, ReturnsWhatOldModelsLeftEvenIfNeverIdle) {
  IdlePolicy policy;
  int chores = 0;
  for (int second = 0; second < 1000; ++second) {
    chores += policy.Next({.was_busy = true, .models_changed = second < 25}) == kReturnFreeMemory;
  }
  EXPECT_EQ(chores, 3);
}

TEST(IdlePolicyTest, ReturnsFreeMemorySoonAndCachesWithinAMinute) {
  IdlePolicy policy;
  policy.Next({.resident_bytes = 60 * kMiB});
  policy.Next({.was_busy = true, .resident_bytes = 900 * kMiB});
  EXPECT_EQ(policy.Next({.resident_bytes = 900 * kMiB}), kNone);
  EXPECT_EQ(policy.Next({.resident_bytes = 900 * kMiB}), kReturnFreeMemory);
  for (int second = 3; second < 30; ++second) {
    EXPECT_EQ(policy.Next({.resident_bytes = 300 * kMiB}), kNone);
  }
  EXPECT_EQ(policy.Next({.resident_bytes = 300 * kMiB}), kEmptyCachesToo);
}

TEST(IdlePolicyTest, KeepsTheLittleThatAnOccasionalClientUses) {
  IdlePolicy policy;
  for (int second = 0; second < 1000; ++second) {
    const int64_t bytes = (second == 0 ? 60 : 90) * kMiB;
    ASSERT_EQ(policy.Next({.was_busy = second % 20 == 0, .resident_bytes = bytes}), kNone);
  }
}

}  // namespace
}  // namespace convlane::core
