#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "client/load/chart.h"
#include "client/load/recorder.h"
#include "client/load/verdict.h"

namespace convlane::load {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

Clock::time_point At(int ms) { return Clock::time_point(std::chrono::milliseconds(ms)); }

const Load kOneSecondThenTwo{.warmup = Seconds(1), .duration = Seconds(2)};

TEST(Recorder, PercentilesLeaveOutTheWarmUp) {
  Recorder recorder(kOneSecondThenTwo, At(0));
  recorder.Finished(At(0), At(900), {});
  for (int ms = 1; ms <= 1000; ++ms) recorder.Finished(At(1000), At(1000 + ms), {});
  const Measurement result = recorder.Snapshot(recorder.end());
  EXPECT_EQ(result.answered, 1000);
  EXPECT_THAT(result.percentiles_ms,
              testing::Pointwise(testing::DoubleNear(1), std::array{500.0, 900.0, 990.0, 999.0}));
  EXPECT_NEAR(result.max_ms, 1000, 1);
  EXPECT_DOUBLE_EQ(result.frames_per_second, 500);
}

TEST(Recorder, ABacklogCountsInLatencyButNotInThroughput) {
  Recorder recorder(kOneSecondThenTwo, At(0));
  recorder.Finished(At(1500), At(2000), {});
  recorder.Finished(At(2500), At(9500), {});
  const Measurement result = recorder.Snapshot(At(9500));
  EXPECT_NEAR(result.max_ms, 7000, 7);
  EXPECT_DOUBLE_EQ(result.frames_per_second, 0.5);
}

TEST(Recorder, TellsDropsFromErrorsAndAveragesTheServersStages) {
  Recorder recorder(kOneSecondThenTwo, At(0));
  for (const Outcome& outcome :
       {Outcome{absl::ResourceExhaustedError("full")},
        Outcome{absl::ResourceExhaustedError("still full")},
        Outcome{absl::AbortedError("stale"), true}, Outcome{.server_us = StageTimes{1000}},
        Outcome{.server_us = StageTimes{3000}}}) {
    recorder.Finished(At(1000), At(1010), outcome);
  }
  Measurement result = recorder.Snapshot(recorder.end());
  EXPECT_EQ(result.failed(), 2);
  EXPECT_EQ(result.dropped, 1);
  EXPECT_EQ(result.errors["RESOURCE_EXHAUSTED"].count, 2);
  EXPECT_EQ(result.errors["RESOURCE_EXHAUSTED"].first_message, "full");
  EXPECT_DOUBLE_EQ(result.loss_percent(), 60);
  EXPECT_DOUBLE_EQ(result.server_mean_ms.value()[0], 2);
}

const Measurement kLossy{.sent = 100,
                         .answered = 99,
                         .percentiles_ms = {5, 8, 20, 30},
                         .frames_per_second = 50,
                         .available_cores = 4};

TEST(Verdict, LostFramesMissALatencyObjectiveUnlessAllowed) {
  EXPECT_THAT(Misses(kLossy, {}), IsEmpty());
  EXPECT_THAT(Misses(kLossy, {.max_p99_ms = 25}), ElementsAre(HasSubstr("1% of the frames")));
  EXPECT_THAT(Misses(kLossy, {.max_p99_ms = 25, .max_loss_percent = 1}), IsEmpty());
  EXPECT_THAT(Misses(kLossy, {10, 60, 1}), ElementsAre(HasSubstr("p99"), HasSubstr("rate")));
  EXPECT_THAT(Misses({}, {.max_p99_ms = 25}), ElementsAre("no frame was answered"));
}

TEST(Verdict, BlamesTheTesterWhenItIsBusyOrLate) {
  EXPECT_FALSE(TesterBottleneck(kLossy));
  Measurement busy = kLossy;
  busy.cpu_cores = 3.9;
  EXPECT_THAT(TesterBottleneck(busy).value(), HasSubstr("3.9 of its 4 cores"));
  Measurement late = kLossy;
  late.send_lag_p99_ms = 12;
  EXPECT_THAT(TesterBottleneck(late).value(), HasSubstr("12.0 ms late"));
}

TEST(Verdict, SearchFindsTheCapacityInFewRuns) {
  for (const int first : {1, 40, 5000}) {
    for (const int capacity : {0, 1, 2, 37, 64, 777, 999, 1000, 4000}) {
      int runs = 0;
      const int found = *SearchMostClients(first, 1000, [&](int clients) {
        ++runs;
        EXPECT_TRUE(clients >= 1 && clients <= 1000) << clients;
        return clients <= capacity;
      });
      EXPECT_LE(found, capacity);
      EXPECT_GE(found, 0.98 * std::min(capacity, 1000)) << first;
      EXPECT_LE(runs, 17);
    }
  }
}

TEST(Chart, KeepsANameAsTextAndSurvivesRunsWithNoReply) {
  const std::string svg = LatencyChart("<script>&\x1b\xff\uffffé", {kLossy, {}}, 33);
  EXPECT_THAT(svg, HasSubstr(">&lt;script&gt;&amp;\\u001b?\\uffffé</text>"));
  EXPECT_THAT(svg + LatencyChart("", {{}}, std::nullopt),
              testing::Not(testing::ContainsRegex("nan|inf")));
}

}  // namespace
}  // namespace convlane::load
