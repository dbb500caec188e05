// Paths that only the cpu back end has.
#include <array>
#include <cmath>
#include <vector>

#include "tests/tester/fixture.h"
#include "tests/tester/names.h"

namespace convlane::test {
namespace {

CONVLANE_BACKEND_SUITE(CpuTest, std::vector{Path{.name = "cpu"}});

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

// [sets, rows, columns] of `tap(set, row, column)`, which count from the middle.
template <class Tap>
Case Filtering(const Dims& image, const Dims& size, Border border, const Tap& tap) {
  std::vector<float> taps;
  for (int set = 0; set < size[0]; ++set) {
    for (int64_t y = -size[1] / 2; y < (size[1] + 1) / 2; ++y) {
      for (int64_t x = -size[2] / 2; x < (size[2] + 1) / 2; ++x) taps.push_back(tap(set, y, x));
    }
  }
  Case test;
  const Operand operand = test.Input(Tensor::Floats(size, taps)).last();
  return test.Input(kFp32, image).Then(Filter{.border = border}, {operand});
}

TEST_P(CpuTest, FiltersThatSeparateOrNearlyDo) {
  const auto gauss = [](double set, double y, double x) {
    return std::exp(-(x * x + 2 * y * y) / (3 + 20 * set)) / 7;
  };
  for (const Border border : {Border::kZero, Border::kReplicate, Border::kReflect}) {
    ExpectMatch(Filtering({2, 3, 21, 400}, {3, 5, 6}, border, gauss));
    ExpectMatch(Filtering({1, 11, 8, 9}, {11, 7, 5}, border, gauss));
    ExpectMatch(Filtering({1, 1, 9, 40}, {1, 63, 63}, border, gauss));  // Its tails are zero.
    ExpectMatch(Filtering({1, 3, 9, 40}, {1, 5, 5}, border,
                          [&](int, int y, int x) { return x * gauss(0, y, x); }));
    ExpectMatch(Filtering({1, 3, 9, 40}, {3, 5, 5}, border, [&](int set, int y, int x) {
      return gauss(1, y, x) * (set == 2 && x == 1 && y == 2 ? 1.001 : 1);
    }));
    ExpectMatch(Filtering({1, 3, 9, 40}, {1, 5, 5}, border, [](int, int, int) { return 0; }));
  }
}

TEST_P(CpuTest, LargeFiltersOnPictures) {
  constexpr DType kUint8 = DType::kUint8;
  const Case colour = Case().Input(kUint8, {1, 3, 150, 211});
  const Case planes = Case().Input(kUint8, {2, 2, 301, 230}, kDense);
  ExpectMatch(Case(colour).Filter({1, 31, 40}, Border::kZero, {kUint8}));
  ExpectMatch(Case(colour).Filter({3, 44, 33}, Border::kReplicate, {kUint8, kDense}));
  ExpectMatch(Case(planes).Filter({1, 63, 63}, Border::kReflect, {kUint8}));
  ExpectMatch(
      Case().Input(kUint8, {1, 1, 20, 900}).Filter({1, 63, 63}, Border::kReflect, {kUint8}));
}

TEST_P(CpuTest, ConvolutionsOfFewChannels) {
  for (int seed = 0; seed < 40; ++seed) {
    Random random(seed);
    const int64_t axes = random.Int(1, 4);
    const int64_t in_channels = random.Pick({1, 1, 2, 3});
    Dims shape = {random.Int(1, 2), in_channels};
    Layer layer = {
        .channels = random.Int(1, 4 / in_channels),
        .taps = {},
        .strides = {},
        .dilations = {},
        .pads = Dims(2 * axes),
        .activation = random.Pick(kActivations),
        .residual = random.Pick(std::array{Conv::Residual::kNone, kAddBefore, kAddAfter})};
    for (int axis = 0; axis < axes; ++axis) {
      const bool last = axis + 1 == axes;
      layer.taps.push_back(random.Int(1, last ? 9 : 3));
      layer.strides.push_back(last ? 1 : random.Int(1, 2));
      layer.dilations.push_back(random.Pick({1, 1, 2}));
      layer.pads[axis] = random.Int(0, last ? 20 : 1);
      layer.pads[axes + axis] = random.Int(0, last ? 20 : 1);
      shape.push_back(last ? random.Int(60, axes > 2 ? 90 : 1300) : 5);
    }
    ExpectMatch(Case(seed).Input(kFp32, shape).Conv(layer));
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
