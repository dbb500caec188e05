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

}  // namespace
}  // namespace convlane::test
