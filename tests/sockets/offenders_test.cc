#include "server/transport/sockets/offenders.h"

#include <gtest/gtest.h>

#include <vector>

namespace convlane::sockets {
namespace {

using namespace std::chrono_literals;

constexpr int64_t kMiB = 1 << 20;
constexpr BufferLimits kLimits = {1000 * kMiB, 250 * kMiB, 200 * kMiB};

Holding InHeap(int64_t mebibytes, std::chrono::milliseconds stalled_for = 0s) {
  return {mebibytes * kMiB, 0, mebibytes * kMiB, stalled_for};
}

int Blame(const std::vector<Holding>& holdings) {
  const auto offender = FindOffender(holdings, kLimits);
  return offender ? static_cast<int>(offender->index) : -1;
}

TEST(OffendersTest, NobodyIsBlamedWithinTheLimits) {
  EXPECT_EQ(Blame({}), -1);
  EXPECT_EQ(Blame({InHeap(1000)}), -1);
  EXPECT_EQ(Blame({InHeap(700, 2s), InHeap(250, 1h)}), -1);
}

TEST(OffendersTest, StallsHaveALimitOfTheirOwn) {
  EXPECT_EQ(Blame({InHeap(600), InHeap(150, 3s), InHeap(101, 9s)}), 1);
}

TEST(OffendersTest, StallsKeepHalfOfThePool) {
  EXPECT_EQ(Blame({{0, 101 * kMiB, 101 * kMiB, 9s}}), -1);
  EXPECT_EQ(Blame({{0, 100 * kMiB, 100 * kMiB, 10s}}), -1);
  EXPECT_EQ(Blame({{0, 101 * kMiB, 101 * kMiB, 10s}}), 0);
}

TEST(OffendersTest, WhenFullManySmallStallsGoBeforeABusyClient) {
  std::vector holdings(40, InHeap(20, 1s));
  holdings[0] = InHeap(300);
  holdings[7] = InHeap(21, 1s);
  EXPECT_EQ(Blame(holdings), 7);
}

TEST(OffendersTest, WhenFullAFloodGoesBeforeAShortStall) {
  EXPECT_EQ(Blame({InHeap(20, 1s), InHeap(990)}), 1);
}

TEST(OffendersTest, AdmittedRequestsAreNobodysFault) {
  EXPECT_EQ(Blame({{.heap_bytes = 600 * kMiB, .waiting_bytes = 10 * kMiB}, InHeap(401)}), 1);
}

}  // namespace
}  // namespace convlane::sockets
