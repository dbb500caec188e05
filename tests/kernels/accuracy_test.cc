// FP32 convolutions must be FP32-accurate, whatever arithmetic they run on.
#include <cmath>

#include "absl/strings/str_cat.h"
#include "tests/oracle/elements.h"
#include "tests/tester/fixture.h"
#include "tests/tester/names.h"

namespace convlane::test {
namespace {

constexpr int kTerms = 4608;
constexpr int kOutputChannels = 32;
constexpr int kOutputSize = 4;
constexpr double kMostTimesPlainError = 4;

struct Errors {
  double plain = 0;
  double actual = 0;
};

// Sums of squared errors, of `result` and of a plain FP32 loop. The convolution has no pads.
Errors Measure(const Program& program, const std::byte* x, const std::byte* result) {
  const Step& step = program.steps[0];
  const View& x_view = step.input(Conv::kX).view;
  const Tensor& weights = *program.buffers[step.input(Conv::kWeights).buffer].constant;
  const float* bias =
      program.buffers[step.input(Conv::kBias).buffer].constant->values<float>().data();
  std::vector<int64_t> offsets;
  oracle::ForEachIndex(
      {1, weights.shape()[1], weights.shape()[2], weights.shape()[3]}, 1,
      [&](const oracle::Index& tap) { offsets.push_back(oracle::OffsetOf(x_view, tap)); });

  Errors errors;
  const int64_t* offset = offsets.data();
  oracle::ForEachIndex(step.output().view.shape, 1, [&](const oracle::Index& index) {
    const float* corner =
        reinterpret_cast<const float*>(x) + oracle::OffsetOf(x_view, {0, 0, index[2], index[3]});
    const float* row = weights.values<float>().data() + index[1] * kTerms;
    float plain = bias[index[1]];
    double exact = plain;
    for (int i = 0; i < kTerms; ++i) {
      plain += corner[offset[i]] * row[i];
      exact += double{corner[offset[i]]} * row[i];
    }
    const double actual = oracle::Load(kFp32, result, oracle::OffsetOf(step.output().view, index));
    errors.plain += (plain - exact) * (plain - exact);
    errors.actual += (actual - exact) * (actual - exact);
  });
  return errors;
}

class AccuracyTest : public BackendTest {
 protected:
  void ExpectAccurate(float low, float x_scale, float weight_scale) {
    for (const int taps : {1, 3}) {
      const int size = kOutputSize + taps - 1;
      const Case test = Case()
                            .Input(kFp32, {1, kTerms / taps / taps, size, size}, {},
                                   {.low = low * x_scale, .high = x_scale})
                            .Conv({.channels = kOutputChannels,
                                   .taps = {taps, taps},
                                   .pads = {0},
                                   .weights = {.low = low * weight_scale, .high = weight_scale},
                                   .bias = {.low = 0, .high = x_scale * weight_scale}});
      const Program program = test.Build();
      Expect(test, [&](const Runner& runner) -> std::string {
        const Errors errors = Measure(program, runner.buffer(0), runner.buffer(test.last().buffer));
        const double ratio = std::sqrt(errors.actual / errors.plain);
        if (ratio <= kMostTimesPlainError) return "";
        return absl::StrCat("the error is ", ratio, " times that of a plain FP32 loop");
      });
    }
  }
};
INSTANTIATE_TEST_SUITE_P(, AccuracyTest, testing::ValuesIn(ConvPaths()),
                         testing::PrintToStringParamName());

TEST_P(AccuracyTest, MixedSigns) { ExpectAccurate(-1, 1, 1); }
TEST_P(AccuracyTest, AllPositive) { ExpectAccurate(0, 1, 1); }
TEST_P(AccuracyTest, HugeInputs) { ExpectAccurate(-1, 1e20F, 1); }
TEST_P(AccuracyTest, TinyInputs) { ExpectAccurate(-1, 1e-20F, 1); }
TEST_P(AccuracyTest, HugeInputsAndTinyWeights) { ExpectAccurate(0, 1e20F, 1e-20F); }

TEST_P(AccuracyTest, NanStaysInItsFrame) {
  for (const DType dtype : kFloats) {
    // Of the two frames that the convolution reads, the second is the buffer's poison.
    Case test;
    Operand x = test.Input(dtype, {1, 32, 5, 7}, {.channels_after = 32}).last();
    x.view.shape[0] = 2;
    x.view.strides[0] = 32;
    test.From(x).Then(Copy{}).Conv({.channels = 32, .taps = {3, 3}});
    Expect(test, [&, y = test.last()](const Runner& runner) {
      int wrong = 0;
      oracle::ForEachIndex(y.view.shape, 1, [&](const oracle::Index& index) {
        const double value =
            oracle::Load(dtype, runner.buffer(y.buffer), oracle::OffsetOf(y.view, index));
        wrong += std::isnan(value) == (index[0] == 1) ? 0 : 1;
      });
      return wrong == 0 ? "" : absl::StrCat(wrong, " elements are NaN in frame 0, or not in 1");
    });
  }
}

}  // namespace
}  // namespace convlane::test
