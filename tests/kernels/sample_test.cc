// One small case for each family of kernels, few enough to run under compute-sanitizer:
//   compute-sanitizer --tool racecheck kernels-test --gtest_filter='Sample*/cuda_*'
#include "tests/tester/attention.h"
#include "tests/tester/fixture.h"
#include "tests/tester/names.h"

namespace convlane::test {
namespace {

CONVLANE_BACKEND_SUITE(SampleConvTest, ConvPaths());

TEST_P(SampleConvTest, Pointwise) {
  for (const DType dtype : kFloats) {
    ExpectMatch(Case()
                    .Input(dtype, {1, 136, 9, 9})
                    .Conv({.channels = 40, .activation = kRelu, .residual = kAddBefore}));
  }
}

TEST_P(SampleConvTest, ThreeByThree) {
  for (const int stride : {1, 2}) {
    ExpectMatch(
        Case()
            .Input(kFp16, {1, 64, 9, 10})
            .Conv({.channels = 32, .taps = {3, 3}, .strides = {stride}, .activation = kSilu}));
  }
}

TEST_P(SampleConvTest, Stem) {
  ExpectMatch(Case()
                  .Input(kFp32, {1, 3, 20, 24}, kDense)
                  .Then(Copy{}, {}, {kFp16, {.channel_multiple = 8}})
                  .Conv({.channels = 32, .taps = {6, 6}, .strides = {2}}));
}

TEST_P(SampleConvTest, DepthwiseThenPointwise) {
  ExpectMatch(Case()
                  .Input(kFp16, {1, 32, 9, 10})
                  .Conv({.channels = 32, .taps = {3, 3}, .groups = 32})
                  .Conv({.channels = 16}));
}

TEST_P(SampleConvTest, OddInThreeAxes) {
  ExpectMatch(
      Case().Input(kFp32, {1, 6, 4, 5, 6}).Conv({.channels = 10, .taps = {2, 3, 3}, .groups = 2}));
}

CONVLANE_BACKEND_SUITE(SampleTest, Backends());

TEST_P(SampleTest, Filter) {
  ExpectMatch(Case().Input(kFp32, {1, 3, 20, 44}).Filter({1, 3, 3}));
  ExpectMatch(Case().Input(DType::kUint8, {1, 3, 20, 45}).Filter({3, 11, 9}, Border::kReflect));
}

TEST_P(SampleTest, Pool) {
  ExpectMatch(Case().Input(kFp32, {1, 3, 20, 44}).Pool(Pool::Kind::kMax, {.taps = {9, 9}}));
  ExpectMatch(Case().Input(kFp16, {1, 16, 9, 9}).Pool(Pool::Kind::kMax, {.taps = {5, 5}}));
  ExpectMatch(Case()
                  .Input(kFp16, {1, 16, 9, 9})
                  .Pool(Pool::Kind::kAverage, {.taps = {3, 3}, .strides = {2}}));
}

TEST_P(SampleTest, CopyAndElementwise) {
  ExpectMatch(Case()
                  .Input(kFp32, {1, 40, 7, 9}, kDense)
                  .Then(Copy{}, {}, {kFp16})
                  .Then(Elementwise{.activation = kSilu}));
}

TEST_P(SampleTest, Attention) {
  for (const DType dtype : kFloats) {
    ExpectMatch(AttentionCase({.dtype = dtype, .heads = 2, .queries = 130, .keys = 270}));
    ExpectMatch(AttentionCase({.dtype = dtype, .queries = 49, .keys = 49, .size = 32}, {{49, 49}}));
  }
}

TEST_P(SampleTest, MatMul) {
  for (const DType dtype : kFloats) {
    Case test;
    const Operand b = test.Input(dtype, {72, 40}, kDense).last();
    ExpectMatch(test.Input(dtype, {33, 72}, kDense).Then(MatMul{}, {b}));
  }
}

TEST_P(SampleTest, AlongAxes) {
  Case test;
  const Operand x = test.Input(kFp32, {2, 40, 9, 9}).last();
  test.From(x).Then(Reduce{Reduction::kMean, {2, 3}});
  test.From(x).Then(Reduce{Reduction::kArgMax, {1}});
  test.From(x).Then(Softmax{1});
  test.From(x).Then(Normalize{{1}}, {x, x});
  ExpectMatch(test.From(x).Then(TopK{1, 5}));
}

}  // namespace
}  // namespace convlane::test
