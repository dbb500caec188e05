// What the Hopper convolution kernel fuses, which needs no GPU; and that it computes that rightly.
#include <gtest/gtest.h>

#include <algorithm>
#include <string_view>
#include <tuple>

#include "absl/strings/match.h"
#include "kernels/cuda/backend.h"
#include "tests/tester/fixture.h"
#include "tests/tester/names.h"

namespace convlane::test {
namespace {

// Tails are fused only into layers that fill the GPU. Neither side is a whole number of patches.
Dims Large(int64_t channels) { return {2, channels, 90, 95}; }

class ConvFusionTest : public BackendTest {
 protected:
  void ExpectOneTask(const Case& test, std::string_view kernel_with) {
    const Compiled compiled = cuda::Compile(test.Build(), {}).value();
    ASSERT_EQ(compiled.tasks.size(), 1);
    EXPECT_TRUE(std::ranges::any_of(compiled.tasks[0].kernels, [&](const Kernel& kernel) {
      return absl::StrContains(kernel.name, kernel_with);
    }));
    ExpectMatch(test);
  }
};
INSTANTIATE_TEST_SUITE_P(, ConvFusionTest,
                         testing::Values(Path{.name = "cuda_wgmma", .kind = Path::Kind::kCuda}),
                         testing::PrintToStringParamName());

TEST_P(ConvFusionTest, TailOnEveryTile) {
  for (const auto& [first, taps, second] : {std::tuple(24, 3, 40), {64, 3, 8}, {104, 1, 72}}) {
    ExpectOneTask(Case()
                      .Input(kFp16, Large(16))
                      .Conv({.channels = first, .taps = {taps, taps}, .activation = kSilu})
                      .Conv({.channels = second, .activation = kSilu}),
                  "with a tail");
  }
}

TEST_P(ConvFusionTest, TailOnPartOfAKeptResultIntoUnalignedFloats) {
  Case test;
  const Operand x = test.Input(kFp16, Large(24)).last();
  test.Conv({.channels = 24,
             .taps = {3, 3},
             .activation = kSilu,
             .residual = kAddAfter,
             .residual_from = x});
  test.From(ChannelSlice(test.Keep().last(), 8, 13));
  ExpectOneTask(
      test.Conv(
          {.channels = 37, .activation = {Activation::Kind::kSigmoid}, .result = {.dtype = kFp32}}),
      "with a tail");
}

TEST_P(ConvFusionTest, ShortcutThenTail) {
  Case test;
  const Operand shortcut = test.Input(kFp16, Large(64)).Conv({.channels = 256}).last();
  test.Input(kFp16, Large(64))
      .Conv({.channels = 256,
             .activation = kRelu,
             .residual = kAddBefore,
             .residual_from = shortcut});
  ExpectOneTask(test.Keep().Conv({.channels = 64, .activation = kRelu}), "with a tail");
}

TEST_P(ConvFusionTest, StridedShortcut) {
  Case test;
  const Operand shortcut =
      test.Input(kFp16, {2, 72, 13, 18}).Conv({.channels = 96, .strides = {2}}).last();
  test.Input(kFp16, {2, 40, 7, 9})
      .Conv({.channels = 96, .residual = kAddAfter, .residual_from = shortcut});
  ExpectOneTask(test, "shortcut");
}

TEST_P(ConvFusionTest, AShortcutAddedAfterAnActivationStaysApart) {
  Case test;
  const Operand shortcut = test.Input(kFp16, {1, 32, 6, 6}).Conv({.channels = 32}).last();
  test.Input(kFp16, {1, 32, 6, 6})
      .Conv(
          {.channels = 32, .activation = kRelu, .residual = kAddAfter, .residual_from = shortcut});
  EXPECT_EQ(cuda::Compile(test.Build(), {}).value().tasks.size(), 2);
  ExpectMatch(test);
}

// A layer normalisation over the channels of the last result.
Case& Normalized(Case& test, const Values& scales = {}) {
  const Operand x = test.last();
  const auto by_channel = [&](const Values& values) {
    Dims shape(x.view.rank(), 1);
    shape[1] = x.view.shape[1];
    Operand constant = test.Constant(shape, values).last();
    constant.view = constant.view.BroadcastTo(x.view.shape);
    return constant;
  };
  const std::vector<Operand> affine = {by_channel(scales), by_channel({})};
  return test.From(x).Then(Normalize{.axes = {1}}, affine, {kFp16});
}

TEST_P(ConvFusionTest, NormalizationBeforeEachEnding) {
  using enum Activation::Kind;
  for (const auto& [shape, channels, kind] : {std::tuple(Dims{1, 768, 1, 197}, 264, kNone),
                                              {{1, 384, 10, 137}, 1536, kGelu},
                                              {{2, 32, 90, 95}, 128, kGelu},
                                              {{3, 104, 7, 9}, 40, kSilu},
                                              {{1, 320, 1, 1}, 1000, kRelu},
                                              {{8, 128, 50, 57}, 512, kNone}}) {
    Case test = Case().Input(kFp16, shape);
    ExpectOneTask(Normalized(test).Conv({.channels = channels, .activation = {kind}}), "rows");
  }
}

TEST_P(ConvFusionTest, NormalizationOfRowsFarFromZero) {
  for (const Values& values : {Values{.low = 95, .high = 105}, {.low = -6e4F, .high = 6e4F}}) {
    Case test = Case().Input(kFp16, {1, 384, 3, 50}, {}, values);
    ExpectOneTask(Normalized(test).Conv({.channels = 96}), "rows");
  }
}

// Trained transformers have a few channels that are a thousand times the rest, in some tokens.
TEST_P(ConvFusionTest, NormalizationOfRowsWithHugeChannels) {
  constexpr int64_t kTokens = 70;
  constexpr int64_t kChannels = 768;
  Tensor tokens(*TensorType::Make(kFp16, {1, kTokens, kChannels}));
  Random random(1);
  int64_t at = 0;
  for (Half& value : tokens.mutable_values<Half>()) {
    const bool is_huge = at / kChannels % 3 == 0 && at % kChannels % 300 == 7;
    value = static_cast<Half>(is_huge ? random.Real(1000, 3000) : random.Real(-1, 1));
    ++at;
  }
  Case test;
  Operand x = test.Input(tokens).last();
  x.view = x.view.Transposed(Dims{0, 2, 1});
  ExpectOneTask(Normalized(test.From(x)).Conv({.channels = 128, .taps = {1}}), "rows");
}

TEST_P(ConvFusionTest, NormalizationWhoseScaleTakesTheWeightsOutOfRange) {
  Case test = Case().Input(kFp16, {1, 64, 3, 50}, {}, {.low = -1e-5F, .high = 1e-5F});
  ExpectOneTask(Normalized(test, {.low = 1e3F, .high = 2e3F})
                    .Conv({.channels = 64, .weights = {.low = -100, .high = 100}}),
                "rows");
}

TEST_P(ConvFusionTest, NormalizationOfASliceForTwoReaders) {
  Case test = Case().Input(kFp16, {2, 72, 5, 9}, {.channels_before = 8, .channels_after = 16});
  const Operand rows = Normalized(test).last();
  test.Conv({.channels = 48});
  test.From({rows.buffer, rows.view.Sliced(0, 1, 1)}).Conv({.channels = 64, .activation = kSilu});
  EXPECT_EQ(cuda::Compile(test.Build(), {}).value().tasks.size(), 2);
  ExpectMatch(test);
}

TEST_P(ConvFusionTest, ANormalizationThatOthersReadIsStored) {
  for (const int reader : {0, 1, 2}) {
    Case test = Case().Input(kFp16, {1, 64, 5, 9});
    const Operand rows = Normalized(test).last();
    if (reader == 0) test.Keep();
    if (reader == 1) test.Conv({.channels = 32, .taps = {3, 3}});
    if (reader == 2) test.From(ChannelSlice(rows, 0, 32)).Conv({.channels = 32});
    test.From(rows).Conv({.channels = 32});
    const Program program = test.Build();
    EXPECT_EQ(cuda::Compile(program, {}).value().tasks.size(), program.steps.size());
    ExpectMatch(test);
  }
}

}  // namespace
}  // namespace convlane::test
