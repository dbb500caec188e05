// What the cudnn back end leaves to cuDNN, and what to our kernels.
#include <algorithm>

#include "tests/tester/attention.h"
#include "tests/tester/fixture.h"
#include "tests/tester/names.h"

namespace convlane::test {
namespace {

class ProviderTest : public BackendTest {
 protected:
  // Checks the result, and whose code does the step's main work.
  void ExpectProvider(const Case& test, const std::string& provider) {
    ExpectMatch(test);
    Expect(test, [&](const Runner& runner) -> std::string {
      const bool in_cudnn =
          std::ranges::count(runner.compiled().tasks, "cudnn", &Task::provider) > 0;
      return in_cudnn == (provider == "cudnn") ? "" : "the provider should be " + provider;
    });
  }

  static Case Image(DType dtype, int axes, int64_t channels = 16) {
    Dims shape = {2, channels};
    shape.resize(2 + axes, 8);
    return Case().Input(dtype, shape);
  }
};
INSTANTIATE_TEST_SUITE_P(, ProviderTest, testing::Values(Path{"cudnn", Path::Kind::kCudnn}),
                         testing::PrintToStringParamName());

TEST_P(ProviderTest, ConvolutionsOfOneToThreeAxesRunInCudnn) {
  for (const DType dtype : kFloats) {
    for (const int axes : {1, 2, 3}) {
      ExpectProvider(
          Image(dtype, axes).Conv({.channels = 24, .taps = Dims(axes, 3), .activation = kRelu}),
          "cudnn");
    }
  }
}

TEST_P(ProviderTest, OddConvolutionsRunInCudnn) {
  for (const DType dtype : kFloats) {
    const Layer uneven = {.channels = 7, .taps = {4, 3}, .strides = {2, 1}, .pads = {0, 2, 3, 0}};
    ExpectProvider(Image(dtype, 2, 5).Conv(uneven), "cudnn");
    ExpectProvider(Image(dtype, 2, 6).Conv({.channels = 12, .taps = {3, 3}, .groups = 6}), "cudnn");
  }
}

TEST_P(ProviderTest, PoolsOfOneToThreeAxesRunInCudnn) {
  for (const DType dtype : kFloats) {
    for (const int axes : {1, 2, 3}) {
      for (const Pool::Kind kind : {Pool::Kind::kMax, Pool::Kind::kAverage}) {
        ExpectProvider(Image(dtype, axes).Pool(kind, {.taps = Dims(axes, 3)}), "cudnn");
      }
    }
  }
  ExpectProvider(Image(kFp32, 2, 3).Pool(Pool::Kind::kMax, {.taps = {5, 5}}), "cudnn");
}

TEST_P(ProviderTest, FiltersAndProductsRunInCudnn) {
  ExpectProvider(Image(DType::kUint8, 2, 3).Filter({1, 5, 5}), "cudnn");
  ExpectProvider(Image(kFp32, 2, 3).Filter({3, 2, 4}), "cudnn");
  Case test;
  const Operand b = test.Input(kFp16, {2, 64, 32}, kDense).last();
  ExpectProvider(test.Input(kFp16, {2, 48, 64}, kDense).Then(MatMul{}, {b}), "cudnn");
  ExpectProvider(AttentionCase({.heads = 12, .queries = 197, .keys = 197}), "cudnn");
}

TEST_P(ProviderTest, WhatCudnnLacksRunsInOurKernels) {
  ExpectProvider(Image(kFp32, 4, 2).Conv({.channels = 2, .taps = Dims(4, 3)}), "cuda");
  ExpectProvider(Image(kFp32, 2).Pool(Pool::Kind::kMin, {.taps = {3, 3}}), "cuda");
  ExpectProvider(Image(kFp32, 2).Filter({1, 3, 3}, Border::kReflect), "cuda");
}

TEST_P(ProviderTest, LongPoolsRunInOurKernels) {
  ExpectProvider(Case()
                     .Input(kFp16, {300, 1, 48})
                     .Pool(Pool::Kind::kMax, {.taps = {326}, .strides = {19}, .pads = {300}}),
                 "cuda");
}

}  // namespace
}  // namespace convlane::test
