#include "server/streams/tracker.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <set>
#include <vector>

#include "server/streams/assignment.h"

namespace convlane::streams {
namespace {

double BestByTrying(std::span<const std::vector<Offer>> rows, unsigned taken = 0) {
  if (rows.empty()) return 0;
  double best = BestByTrying(rows.subspan(1), taken);
  for (const Offer& offer : rows.front()) {
    if ((taken >> offer.column & 1) != 0) continue;
    best = std::max(best, offer.gain + BestByTrying(rows.subspan(1), taken | 1U << offer.column));
  }
  return best;
}

TEST(AssignTest, FindsTheGreatestSum) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 2000; ++trial) {
    const int columns = static_cast<int>(random() % 7);
    std::vector<std::vector<Offer>> rows(random() % 7);
    for (std::vector<Offer>& row : rows) {
      for (int column = 0; column < columns; ++column) {
        if (random() % 3 > 0) row.push_back({column, 0.1 * static_cast<double>(1 + random() % 9)});
      }
    }
    const std::vector<int> assigned = Assign(rows, columns);
    double sum = 0;
    std::set<int> taken;
    for (size_t row = 0; row < rows.size(); ++row) {
      if (assigned[row] == kUnassigned) continue;
      const auto offer = std::ranges::find(rows[row], assigned[row], &Offer::column);
      ASSERT_NE(offer, rows[row].end());
      ASSERT_TRUE(taken.insert(offer->column).second);
      sum += offer->gain;
    }
    ASSERT_NEAR(sum, BestByTrying(rows), 1e-9) << "trial " << trial;
  }
}

Detection Square(float x, float side = 40) {
  return {.box = {x, 0, x + side, side}, .score = 0.9F, .is_strong = true};
}

TEST(TrackerTest, ExpectsAnObjectFurtherOnAfterFramesThatWereLeftOut) {
  Tracker tracker;
  for (int frame = 0; frame < 10; ++frame) tracker.Update({{Square(10.0F * frame)}}, 1);
  const std::vector sightings = tracker.Update({{Square(100), Square(170)}}, 8);
  ASSERT_EQ(sightings.size(), 1);
  EXPECT_EQ(sightings[0].detection, 1);
  EXPECT_EQ(sightings[0].track_id, 1);
}

TEST(TrackerTest, ASecondModelIsDueAtFirstThenNowAndThenAndAfterGrowth) {
  Tracker tracker;
  std::vector<int> due;
  for (int frame = 0; frame < 9; ++frame) {
    tracker.Update({{Square(0, frame < 7 ? 40 : 50)}}, 1);
    if (tracker.IsDue("colour", 1, 5)) due.push_back(frame);
    EXPECT_EQ(tracker.IsDue("plate", 1, 100), frame == 0 || frame == 7) << frame;
  }
  EXPECT_EQ(due, (std::vector{0, 5, 7}));
}

TEST(TrackerTest, HoldsABoundedNumberOfTracks) {
  std::vector<Detection> crowd;
  for (size_t i = 0; i <= Tracker::kMaxTracks; ++i) crowd.push_back(Square(50.0F * i));
  Tracker tracker;
  EXPECT_EQ(tracker.Update(crowd, 1).size(), Tracker::kMaxTracks);
  EXPECT_TRUE(tracker.is_full());
  tracker.Update({}, 1);
  EXPECT_FALSE(tracker.is_full());
}

}  // namespace
}  // namespace convlane::streams
