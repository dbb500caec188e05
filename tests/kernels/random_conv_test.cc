// Convolutions of seeded random shapes.
#include <algorithm>

#include "tests/tester/fixture.h"
#include "tests/tester/names.h"

namespace convlane::test {
namespace {

class RandomConvTest : public BackendTest {
 protected:
  // cuDNN compiles kernels for most new shapes, so it gets fewer.
  int Cases() const { return is(Path::Kind::kCudnn) ? 5 : 40; }
};
INSTANTIATE_TEST_SUITE_P(, RandomConvTest, testing::ValuesIn(ConvPaths()),
                         testing::PrintToStringParamName());

Layout AlignedLayout(Random& random) {
  return {.channels_before = random.Pick({0, 0, 8, 64}), .channels_after = random.Pick({0, 0, 24})};
}

Layout AnyLayout(Random& random) {
  if (random.OneIn(2)) return {};
  return {.dense = random.OneIn(3),
          .channel_multiple = random.Pick({1, 8}),
          .channels_before = random.Pick({0, 0, 1, 8}),
          .channels_after = random.Pick({0, 0, 3, 8})};
}

void AddEpilogue(Layer& layer, Random& random, Layout (*layout)(Random&)) {
  layer.activation = random.Pick(kActivations);
  layer.residual = static_cast<Conv::Residual>(random.Pick({0, 0, 1, 2}));
  layer.residual_layout = layout(random);
  layer.result.layout = layout(random);
  if (random.OneIn(6)) layer.result.dtype = random.Pick(kFloats);
}

// Such as networks have, and the fastest kernels take.
Case NetworkLayer(uint64_t seed, DType dtype) {
  Random random(seed);
  const auto channels = [&] { return random.Pick({8, 16, 32, 64}) * random.Int(1, 8); };
  const int64_t taps = random.Pick({1, 3});
  Layer layer = {.channels = channels(), .taps = {taps, taps}, .strides = {random.Pick({1, 1, 2})}};
  AddEpilogue(layer, random, AlignedLayout);
  const Dims shape = {random.Int(1, 3), channels(), random.Int(1, 24), random.Int(1, 24)};
  return Case(seed).Input(dtype, shape, AlignedLayout(random)).Conv(layer);
}

Case AnyLayer(uint64_t seed, int axes, bool depthwise = false) {
  Random random(seed);
  const int64_t most_taps = std::array{9, 5, 3, 3}[axes - 1];
  const int64_t most_size = std::array{300, 24, 9, 5}[axes - 1];
  const auto channels = [&] { return random.OneIn(3) ? 8 * random.Int(1, 4) : random.Int(1, 19); };
  Layer layer = {.taps = {}, .strides = {}, .dilations = {}, .pads = Dims(size_t{2} * axes)};
  layer.groups = depthwise ? channels() * random.Int(1, 4) : random.Pick({1, 1, 1, 2, 3, 4});
  layer.channels = layer.groups * (depthwise ? random.Pick({1, 1, 1, 2, 3}) : channels());
  Dims shape = {random.Int(1, 3), layer.groups * (depthwise ? 1 : channels())};
  for (int axis = 0; axis < axes; ++axis) {
    layer.taps.push_back(random.Int(1, most_taps));
    layer.strides.push_back(random.Pick({1, 1, 1, 2, 2, 3}));
    layer.dilations.push_back(random.Pick({1, 1, 1, 2, 3}));
    layer.pads[axis] = random.Int(0, layer.taps[axis]);
    layer.pads[axes + axis] = random.OneIn(2) ? layer.pads[axis] : random.Int(0, layer.taps[axis]);
    const int64_t span = (layer.taps[axis] - 1) * layer.dilations[axis] + 1;
    shape.push_back(
        std::max(random.Int(1, most_size), span - layer.pads[axis] - layer.pads[axes + axis]));
  }
  AddEpilogue(layer, random, AnyLayout);
  const DType dtype = random.Pick(kFloats);
  return Case(seed).Input(dtype, shape, AnyLayout(random)).Conv(layer);
}

TEST_P(RandomConvTest, NetworkLayersInFp16) {
  for (int i = 0; i < Cases(); ++i) ExpectMatch(NetworkLayer(100 + i, kFp16));
}

TEST_P(RandomConvTest, NetworkLayersInFp32) {
  for (int i = 0; i < Cases() / 2; ++i) ExpectMatch(NetworkLayer(200 + i, kFp32));
}

TEST_P(RandomConvTest, OneAxis) {
  for (int i = 0; i < Cases(); ++i) ExpectMatch(AnyLayer(300 + i, 1));
}

TEST_P(RandomConvTest, TwoAxes) {
  for (int i = 0; i < Cases() * 2; ++i) ExpectMatch(AnyLayer(400 + i, 2));
}

TEST_P(RandomConvTest, ThreeAxes) {
  for (int i = 0; i < Cases() / 2; ++i) ExpectMatch(AnyLayer(500 + i, 3));
}

TEST_P(RandomConvTest, FourAxes) {
  for (int i = 0; i < Cases() / 4; ++i) ExpectMatch(AnyLayer(600 + i, 4));
}

TEST_P(RandomConvTest, Depthwise) {
  for (int i = 0; i < Cases(); ++i)
    ExpectMatch(AnyLayer(700 + i, i % 4 == 0 ? 1 + i % 3 : 2, true));
}

}  // namespace
}  // namespace convlane::test
