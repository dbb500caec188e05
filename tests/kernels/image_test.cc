// Filters, pools and resizing.
#include "tests/tester/fixture.h"
#include "tests/tester/names.h"

namespace convlane::test {
namespace {

using enum Pool::Kind;

constexpr std::array kBorders = {Border::kZero, Border::kReplicate, Border::kReflect};
constexpr std::array<Layout, 4> kLayouts = {
    {{}, kDense, {.channel_multiple = 4}, {.channels_before = 8, .channels_after = 16}}};

CONVLANE_BACKEND_SUITE(FilterTest, Backends());

TEST_P(FilterTest, SizesAndBorders) {
  for (const Border border : kBorders) {
    for (const Dims& taps : {Dims{1, 1, 1}, Dims{1, 3, 3}, Dims{3, 5, 5}, Dims{1, 2, 4},
                             Dims{1, 11, 11}, Dims{3, 1, 9}, Dims{1, 15, 1}}) {
      ExpectMatch(Case().Input(kFp32, {2, 3, 37, 70}).Filter(taps, border));
    }
  }
}

TEST_P(FilterTest, TapsLargerThanTheImage) {
  for (const Border border : kBorders) {
    ExpectMatch(Case().Input(kFp32, {1, 3, 9, 20}).Filter({1, 63, 63}, border));
    ExpectMatch(Case().Input(kFp32, {1, 2, 1, 2}).Filter({2, 7, 8}, border));
  }
}

TEST_P(FilterTest, EveryPairOfTypes) {
  for (const DType from : kPixelTypes) {
    for (const DType to : kPixelTypes) {
      ExpectMatch(Case().Input(from, {1, 3, 19, 45}).Filter({1, 3, 3}, Border::kZero, {to}));
    }
  }
}

TEST_P(FilterTest, LargeFrames) {
  for (const int taps : {3, 5, 11, 31}) {
    ExpectMatch(Case().Input(kFp32, {1, 3, 270, 480}).Filter({1, taps, taps}));
  }
}

TEST_P(FilterTest, RandomShapes) {
  for (int seed = 0; seed < (is(Path::Kind::kCudnn) ? 6 : 50); ++seed) {
    Random random(seed);
    const Dims shape = {random.Int(1, 2), random.Pick({1, 2, 3, 3, 4, 5, 16, 67}),
                        random.Int(1, 40), random.Int(1, 70)};
    const Dims taps = {random.Pick({1, shape[1]}), random.Int(1, 9), random.Int(1, 13)};
    const DType dtype = random.Pick(kPixelTypes);
    const Layout layout = random.Pick(kLayouts);
    const Border border = random.Pick(kBorders);
    ExpectMatch(Case(seed)
                    .Input(dtype, shape, layout)
                    .Filter(taps, border, {random.Pick(kPixelTypes), random.Pick(kLayouts)}));
  }
}

CONVLANE_BACKEND_SUITE(PoolTest, Backends());

TEST_P(PoolTest, SameSizeKernels) {
  for (const int taps : {1, 3, 5, 9, 13, 31}) {
    const Geometry geometry = {.taps = {taps, taps}};
    ExpectMatch(Case().Input(kFp32, {1, 3, 41, 75}).Pool(kMax, geometry));
    ExpectMatch(Case().Input(kFp16, {2, 32, 20, 20}).Pool(taps == 9 ? kMin : kMax, geometry));
  }
}

TEST_P(PoolTest, PaddingIsNeverTheExtreme) {
  for (const DType dtype : kPixelTypes) {
    const Geometry geometry = {.taps = {3, 3}};
    ExpectMatch(Case().Input(dtype, {1, 4, 6, 7}, {}, {.low = 5, .high = 90}).Pool(kMin, geometry));
    const Values values = IsFloat(dtype) ? Values{.low = -90, .high = -5} : Values{};
    ExpectMatch(Case().Input(dtype, {1, 4, 6, 7}, {}, values).Pool(kMax, geometry));
  }
}

TEST_P(PoolTest, NanBesideOtherValuesIsIgnored) {
  for (const DType dtype : kFloats) {
    for (const Pool::Kind kind : {kMax, kMin}) {
      ExpectMatch(Case()
                      .Input(dtype, {1, 8, 17, 19}, {}, {.nan_share = 0.1F})
                      .Pool(kind, {.taps = {5, 5}}));
    }
  }
}

TEST_P(PoolTest, WindowsWithNoValueGiveTheIdentity) {
  for (const Pool::Kind kind : {kMax, kMin}) {
    for (const DType dtype : kPixelTypes) {
      ExpectMatch(Case().Input(dtype, {1, 3, 4, 5}).Pool(kind, {.taps = {2, 2}, .pads = {3}}));
    }
  }
}

TEST_P(PoolTest, WindowsOfNanGiveTheIdentity) {
  if (is(Path::Kind::kCudnn)) GTEST_SKIP() << "cuDNN gives the lowest finite value";
  for (const DType dtype : kFloats) {
    ExpectMatch(
        Case().Input(dtype, {1, 8, 9, 9}, {}, {.nan_share = 0.9F}).Pool(kMax, {.taps = {3, 3}}));
  }
}

TEST_P(PoolTest, AsInNetworks) {
  for (const DType dtype : kFloats) {
    const Case input = Case().Input(dtype, {2, 64, 28, 28});
    ExpectMatch(Case(input).Pool(kMax, {.taps = {3, 3}, .strides = {2}}));
    ExpectMatch(Case(input).Pool(kMax, {.taps = {2, 2}, .strides = {2}}));
    ExpectMatch(Case(input).Pool(kAverage, {.taps = {28, 28}, .pads = {0}}));
    for (const Pool::Kind kind : {kMax, kAverage, kAverageWithPads}) {
      ExpectMatch(Case(input).Pool(kind, {.taps = {3, 3}, .strides = {2}, .ceil_mode = true}));
    }
  }
}

TEST_P(PoolTest, LargeFrames) {
  ExpectMatch(Case().Input(kFp32, {1, 3, 270, 480}).Pool(kMax, {.taps = {3, 3}}));
  ExpectMatch(Case().Input(DType::kUint8, {1, 3, 270, 480}).Pool(kMin, {.taps = {31, 31}}));
  ExpectMatch(Case().Input(kFp32, {1, 64, 68, 120}).Pool(kMax, {.taps = {9, 9}}));
}

TEST_P(PoolTest, RandomShapes) {
  for (int seed = 0; seed < (is(Path::Kind::kCudnn) ? 16 : 120); ++seed) {
    Random random(seed);
    const int64_t axes = random.Pick({1, 2, 2, 2, 3, 4});
    const auto kind = static_cast<Pool::Kind>(random.Int(0, 3));
    Dims shape = {random.Int(1, 2), random.Pick({1, 3, 4, 7, 16, 40})};
    Geometry geometry = {
        .strides = {}, .dilations = {}, .pads = Dims(2 * axes), .ceil_mode = random.OneIn(3)};
    for (int axis = 0; axis < axes; ++axis) {
      const int64_t taps = random.Int(1, axes > 2 ? 3 : 7);
      geometry.taps.push_back(taps);
      geometry.strides.push_back(random.Pick({1, 1, 2, 3}));
      geometry.dilations.push_back(random.Pick({1, 1, 1, 1, 1, 2}));
      geometry.pads[axis] = random.Int(0, taps - 1);
      geometry.pads[axes + axis] = random.Int(0, taps - 1);
      shape.push_back(taps * geometry.dilations[axis] + random.Int(0, axes > 2 ? 2 : 25));
    }
    const DType dtype =
        kind == kMax || kind == kMin ? random.Pick(kPixelTypes) : random.Pick(kFloats);
    const Layout layout = random.Pick(kLayouts);
    ExpectMatch(Case(seed)
                    .Input(dtype, shape, layout)
                    .Pool(kind, geometry, {.layout = random.Pick(kLayouts)}));
  }
}

CONVLANE_BACKEND_SUITE(InterpolateTest, Backends());

TEST_P(InterpolateTest, RandomTables) {
  for (int seed = 0; seed < 24; ++seed) {
    Random random(seed);
    const Dims shape = {random.Int(1, 2), random.Pick({1, 3, 8, 21, 64}), random.Int(2, 12),
                        random.Int(2, 12)};
    Case test(seed);
    std::vector<Operand> tables;
    for (const int axis : {2, 3}) {
      const Dims size = {random.Int(1, 30)};
      const auto last = static_cast<float>(shape[axis] - 1);
      tables.push_back(test.Input(DType::kInt32, size, {}, {.low = 0, .high = last}).last());
      tables.push_back(test.Constant(size, {.low = 0, .high = 1}).last());
    }
    const DType dtype = random.Pick(kFloats);
    test.Input(dtype, shape, random.Pick(kLayouts));
    ExpectMatch(test.Then(Interpolate{}, tables, {random.Pick(kFloats), random.Pick(kLayouts)}));
  }
}

}  // namespace
}  // namespace convlane::test
