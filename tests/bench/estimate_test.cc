#include "server/device/estimate.h"

#include <gtest/gtest.h>

#include "tests/tester/case.h"
#include "tests/tester/names.h"

namespace convlane::test {
namespace {

bool Admits(const Case& test, bool on_host) {
  return device::EstimateSeconds(test.Build(), on_host) <= device::kDefaultWorkSeconds;
}

TEST(EstimateTest, AdmitsWhatUsersSendOnAnyBackEnd) {
  const Case frame = Case().Input(kFp32, {1, 3, 4320, 7680});
  for (const bool on_host : {false, true}) {
    EXPECT_TRUE(Admits(Case(frame).Conv({.channels = 3, .taps = {3, 3}}), on_host));
    EXPECT_TRUE(Admits(Case(frame).Filter({1, 11, 11}), on_host));
    EXPECT_TRUE(Admits(Case(frame).Pool(Pool::Kind::kMax, {.taps = {5, 5}}), on_host));
  }
}

TEST(EstimateTest, CountsLongChainsOnAGpu) {
  constexpr int64_t kLong = 100'000'000;
  EXPECT_FALSE(Admits(
      Case().Input(kFp16, {1, 1, kLong}).Pool(Pool::Kind::kMax, {.taps = {kLong}, .pads = {0}}),
      false));
}

TEST(EstimateTest, CountsTilesThatAreMostlyPadding) {
  for (const bool on_host : {false, true}) {
    EXPECT_FALSE(Admits(Case().Input(kFp32, {100'000'000, 1, 1, 1}).Filter({1, 63, 63}), on_host));
  }
}

}  // namespace
}  // namespace convlane::test
