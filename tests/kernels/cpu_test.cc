// Paths that only the cpu back end has.
#include "tests/tester/fixture.h"
#include "tests/tester/names.h"

namespace convlane::test {
namespace {

CONVLANE_BACKEND_SUITE(CpuTest, std::vector{Path{.name = "cpu"}});

// oneDNN's own ReLU, clip and hard sigmoid would fail this.
TEST_P(CpuTest, NanPassesEveryActivationOfAConvolution) {
  for (const Activation& activation : kActivations) {
    for (const int groups : {1, 24}) {
      ExpectMatch(Case()
                      .Input(kFp32, {1, 24, 9, 9}, {}, {.nan_share = 0.01F})
                      .Conv({.channels = 24, .groups = groups, .activation = activation}));
    }
  }
}

TEST_P(CpuTest, DepthwiseWithDilationsPastTheImage) {
  for (const int channels : {3, 9, 20, 70}) {
    for (const auto residual : {kAddBefore, kAddAfter}) {
      ExpectMatch(Case()
                      .Input(kFp32, {2, channels, 17, 19})
                      .Conv({.channels = channels,
                             .taps = {3, 5},
                             .dilations = {12},
                             .groups = channels,
                             .activation = kRelu,
                             .residual = residual}));
    }
  }
}

// Large enough for threads, which divide a kept axis or a reduced one.
TEST_P(CpuTest, ReductionsOnSeveralThreads) {
  for (const Dims& axes : {Dims{2, 3}, Dims{1}, Dims{0, 2}, Dims{0, 1, 2, 3}}) {
    for (const Reduction reduction : {Reduction::kMean, Reduction::kMax}) {
      ExpectMatch(Case().Input(kFp32, {2, 20, 33, 35}).Then(Reduce{reduction, axes}));
    }
  }
  ExpectMatch(Case().Input(kFp32, {2, 500, 7, 7}).Then(Reduce{Reduction::kMean, {2, 3}}));
  for (const int axis : {1, 2}) {
    ExpectMatch(Case().Input(kFp32, {2, 20, 33, 35}).Then(Softmax{axis}));
  }
}

}  // namespace
}  // namespace convlane::test
