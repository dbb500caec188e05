// GridSample in each mode, at positions inside and outside the image.
#include "tests/tester/fixture.h"
#include "tests/tester/names.h"

namespace convlane::test {
namespace {

CONVLANE_BACKEND_SUITE(GridSampleTest, Backends());

Case Sampled(const GridSample& op, DType dtype, const Dims& shape, const Dims& grid_shape,
             const Layout& layout) {
  Case test;
  const Operand grid = test.Input(kFp32, grid_shape, kDense, {.low = -2.5F, .high = 2.5F}).last();
  return test.Input(dtype, shape, layout).Then(op, {grid}, {dtype, layout});
}

TEST_P(GridSampleTest, EveryModeAndPadding) {
  using enum GridSample::Mode;
  using enum GridSample::Padding;
  for (const auto mode : {kNearest, kLinear, kCubic}) {
    for (const auto padding : {kZeros, kBorder, kReflection}) {
      for (const bool align_corners : {false, true}) {
        const GridSample op = {mode, padding, align_corners};
        ExpectMatch(Sampled(op, kFp32, {2, 3, 7}, {2, 19, 1}, kDense));
        ExpectMatch(Sampled(op, kFp32, {2, 3, 5, 8}, {2, 9, 4, 2}, kDense));
        ExpectMatch(Sampled(op, kFp16, {1, 5, 1, 6}, {1, 7, 7, 2}, {}));
        ExpectMatch(Sampled(op, kFp32, {1, 2, 3, 4, 5}, {1, 4, 3, 5, 3}, {}));
      }
    }
  }
}

TEST_P(GridSampleTest, HeadsOfDeformableAttention) {
  for (const DType dtype : kFloats) {
    ExpectMatch(Sampled({}, dtype, {8, 32, 20, 20}, {8, 300, 4, 2}, {.channels_after = 32}));
  }
}

}  // namespace
}  // namespace convlane::test
