// Short runs of steps, such as back ends fuse or overlap.
#include <thread>

#include "tests/tester/fixture.h"
#include "tests/tester/names.h"

namespace convlane::test {
namespace {

CONVLANE_BACKEND_SUITE(ChainTest, ConvPaths());

Layer Silu(int64_t channels, int64_t taps, int64_t stride = 1) {
  return {.channels = channels, .taps = {taps, taps}, .strides = {stride}, .activation = kSilu};
}

Layer Depthwise(int64_t channels, int64_t taps, int64_t stride) {
  Layer layer = Silu(channels, taps, stride);
  layer.groups = channels;
  return layer;
}

Layer Plus(Layer layer, Conv::Residual residual, const Operand& from) {
  layer.residual = residual;
  layer.residual_from = from;
  return layer;
}

Layer Into(Layer layer, const Operand& into) {
  layer.result.into = into;
  return layer;
}

TEST_P(ChainTest, ThreeByThreeThenPointwise) {
  for (const int channels : {32, 64, 128}) {
    for (const int stride : {1, 2}) {
      ExpectMatch(Case()
                      .Input(kFp16, {2, 32, 19, 21})
                      .Conv(Silu(channels, 3, stride))
                      .Conv(Silu(channels, 1)));
    }
  }
  ExpectMatch(Case().Input(kFp32, {1, 32, 10, 9}).Conv(Silu(32, 3)).Conv(Silu(16, 1)));
}

TEST_P(ChainTest, PointwiseThenThreeByThreeWithAShortcut) {
  for (const int channels : {32, 64, 128}) {
    Case test;
    const Operand x = test.Input(kFp16, {2, channels, 13, 18}, {.channels_after = channels}).last();
    ExpectMatch(test.Conv(Silu(channels, 1)).Conv(Plus(Silu(channels, 3), kAddAfter, x)));
  }
}

TEST_P(ChainTest, Bottlenecks) {
  Case test;
  test.Input(kFp16, {2, 256, 14, 14});
  for (int block = 0; block < 2; ++block) {
    const Operand x = test.last();
    test.Conv({.channels = 64, .activation = kRelu})
        .Conv({.channels = 64, .taps = {3, 3}, .activation = kRelu})
        .Conv(Plus({.channels = 256, .activation = kRelu}, kAddBefore, x));
  }
  ExpectMatch(test);
}

TEST_P(ChainTest, ProjectionShortcuts) {
  for (const DType dtype : kFloats) {
    for (const auto& [inner, outer, stride] : {std::tuple(64, 64, 1), {24, 40, 2}, {128, 200, 2}}) {
      Case test;
      const Operand x = test.Input(dtype, {3, outer, 13, 18}).last();
      const Operand shortcut = test.Conv({.channels = 256, .strides = {stride}}).last();
      test.From(x)
          .Conv(Silu(inner, 3, stride))
          .Conv(Plus({.channels = 256, .activation = kRelu}, kAddBefore, shortcut))
          .Keep();
      ExpectMatch(test.Conv({.channels = 72, .activation = kRelu}));
    }
  }
}

TEST_P(ChainTest, DepthwiseThenPointwise) {
  for (const auto& [channels, taps, stride] :
       {std::tuple(16, 3, 2), {64, 3, 1}, {72, 5, 2}, {256, 3, 1}, {96, 7, 1}}) {
    ExpectMatch(Case()
                    .Input(kFp16, {2, channels, 13, 17})
                    .Conv(Depthwise(channels, taps, stride))
                    .Conv(Silu(64, 1)));
  }
}

TEST_P(ChainTest, InvertedResidual) {
  Case test;
  const Operand x = test.Input(kFp16, {1, 24, 15, 14}).last();
  ExpectMatch(test.Conv(Silu(144, 1)).Conv(Depthwise(144, 3, 1)).Conv(Plus({24}, kAddAfter, x)));
}

TEST_P(ChainTest, IntermediateThatIsAlsoAnOutput) {
  ExpectMatch(Case().Input(kFp16, {1, 64, 12, 12}).Conv(Silu(64, 3)).Keep().Conv(Silu(64, 1)));
  ExpectMatch(
      Case().Input(kFp16, {1, 64, 12, 12}).Conv(Depthwise(64, 3, 1)).Keep().Conv(Silu(32, 1)));
}

TEST_P(ChainTest, IntermediateWithSeveralReaders) {
  Case test;
  const Operand feature = test.Input(kFp16, {2, 64, 10, 10}).Conv(Silu(64, 3)).last();
  const Operand head = test.Blank(kFp32, {2, 5, 10, 10}).last();
  test.From(feature).Conv(Into({.channels = 4}, ChannelSlice(head, 0, 4)));
  test.From(feature).Conv(Into({.channels = 1}, ChannelSlice(head, 4, 1)));
  ExpectMatch(test.From(ChannelSlice(feature, 32, 32)).Conv(Silu(32, 3)));
}

TEST_P(ChainTest, Siblings) {
  for (const int taps : {1, 3}) {
    Case test;
    const Operand x = test.Input(kFp16, {2, 64, 11, 12}).last();
    test.Conv(Silu(32, taps));
    test.From(x).Conv(Silu(32, taps));
    ExpectMatch(test.From(x).Conv({.channels = 48, .taps = {taps, taps}, .activation = kRelu}));
  }
}

TEST_P(ChainTest, BranchesThatMeetInAConcatenation) {
  for (const DType dtype : kFloats) {
    Case test;
    const Operand x = test.Input(dtype, {2, 64, 12, 13}).last();
    const Operand both = test.Blank(dtype, {2, 64, 12, 13}).last();
    const Operand left = test.From(x).Conv(Silu(32, 1)).last();
    test.From(x).Conv(Into(Silu(32, 1), ChannelSlice(both, 32, 32)));
    test.From(left).Conv(Silu(32, 1));
    test.Conv(Into(Plus(Silu(32, 3), kAddAfter, left), ChannelSlice(both, 0, 32)));
    ExpectMatch(test.From(both).Conv(Silu(64, 1)));
  }
}

TEST_P(ChainTest, PoolsBetweenConvolutions) {
  Case test;
  const Operand x = test.Input(kFp16, {2, 64, 13, 13}).last();
  const Operand pyramid = test.Blank(kFp16, {2, 128, 13, 13}).last();
  test.From(x).Conv(Into(Silu(32, 1), ChannelSlice(pyramid, 0, 32)));
  for (const int start : {32, 64, 96}) {
    test.Pool(Pool::Kind::kMax, {.taps = {5, 5}}, {.into = ChannelSlice(pyramid, start, 32)});
  }
  ExpectMatch(test.From(pyramid).Conv(Silu(64, 1)));
}

TEST_P(ChainTest, ManyTiles) {
  ExpectMatch(Case().Input(kFp16, {6, 16, 80, 80}).Conv(Silu(32, 3)).Conv(Silu(32, 1)));
}

TEST_P(ChainTest, ConcurrentCallsWithEqualShapesAndDifferentWeights) {
  std::vector<std::jthread> threads;
  for (int thread = 0; thread < 4; ++thread) {
    threads.emplace_back([this, thread] {
      for (int call = 0; call < 3; ++call) {
        ExpectMatch(Case(10 * thread + call)
                        .Input(kFloats[call % 2], {1, 32, 12, 12})
                        .Conv({.channels = 32, .taps = {3, 3}, .activation = kRelu})
                        .Filter({32, 3, 3}));
      }
    });
  }
}

}  // namespace
}  // namespace convlane::test
