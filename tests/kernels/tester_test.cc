// The oracle and the runner are only worth something if they catch a kernel's usual faults.
#include <gtest/gtest.h>

#include <algorithm>
#include <bit>

#include "kernels/cpu/backend.h"
#include "tests/oracle/oracle.h"
#include "tests/tester/names.h"
#include "tests/tester/runner.h"

namespace convlane::test {
namespace {

std::vector<oracle::Prediction> Predict(const Case& test, int64_t most_operations = INT64_MAX) {
  const std::vector<Case::Bytes> contents = test.Contents();
  std::vector<const std::byte*> buffers;
  for (const Case::Bytes& bytes : contents) buffers.push_back(bytes.data());
  return oracle::Predict(test.Build(), buffers, most_operations);
}

// What is found wrong with the cpu back end's run of `program`, a spoilt copy of the case's own.
// `afterwards` may spoil the output's buffer too.
std::string Findings(const Case& test, Program program,
                     const std::function<void(std::byte*)>& afterwards = {},
                     int64_t most_operations = INT64_MAX) {
  const std::unique_ptr<Backend> backend = cpu::MakeBackend();
  const int output = test.last().buffer;
  Compiled compiled = backend->Compile(std::move(program)).value();
  compiled.tasks.push_back({.kernels = {{.run = [&](const Bindings& bindings) {
                              if (afterwards) afterwards(bindings.buffers[output]);
                              return absl::OkStatus();
                            }}}});
  Runner runner = Runner::Make(std::move(compiled), test.Contents()).value();
  const absl::Status status = runner.Run(0, backend->device());
  if (!status.ok()) return std::string(status.message());
  return oracle::Mismatches(Predict(test, most_operations)[0], runner.buffer(output));
}

Program WithWeights(const Case& test, const std::function<void(std::span<float>)>& change) {
  Program program = test.Build();
  std::optional<Tensor>& weights =
      program.buffers[program.steps[0].input(Conv::kWeights).buffer].constant;
  std::vector<float> values = weights->ToFloats();
  change(values);
  weights = Tensor::Floats(weights->shape(), values);
  return program;
}

Case LongSums(DType dtype) {
  return Case().Input(dtype, {1, 512, 4, 4}).Conv({.channels = 4, .taps = {3, 3}});
}

TEST(OracleTest, AgreesWithASumDoneByHand) {
  Case test;
  const Operand weights = test.Constant({1, 1, 2}, {.low = 1.9F, .high = 2, .whole = true}).last();
  const Operand bias = test.Constant({1}, {.low = -7.1F, .high = -7, .whole = true}).last();
  const Window window = *Window::Make(
      {.in = 5, .taps = 2, .stride = 2, .dilation = 3, .pad_before = 2, .pad_after = 1});
  test.Input(Tensor::Floats({1, 1, 5}, std::array{1.0F, 2.0F, 3.0F, 4.0F, 5.0F}))
      .Then(Conv{.windows = {window}, .activation = kRelu}, {weights, bias});
  const oracle::Prediction prediction = Predict(test)[0];
  std::vector<double> values;
  for (const auto& point : prediction.points) values.push_back(point.estimate.value);
  // 2 * (0 + 2) - 7, 2 * (1 + 4) - 7 and 2 * (3 + 0) - 7, through ReLU.
  EXPECT_EQ(values, (std::vector<double>{0, 3, 0}));
}

TEST(OracleTest, CatchesOneLostTermInThousands) {
  const Case test = LongSums(kFp16);
  EXPECT_EQ(Findings(test, test.Build()), "");
  const auto lose_one = [](std::span<float> weights) { *std::ranges::max_element(weights) = 0; };
  EXPECT_NE(Findings(test, WithWeights(test, lose_one)), "");
}

TEST(OracleTest, CatchesTf32) {
  const Case test = LongSums(kFp32);
  const auto to_tf32 = [](std::span<float> weights) {
    for (float& weight : weights) {
      weight = std::bit_cast<float>((std::bit_cast<uint32_t>(weight) + 0x1000) & ~0x1FFFU);
    }
  };
  EXPECT_NE(Findings(test, WithWeights(test, to_tf32)), "");
}

TEST(OracleTest, CatchesAnUnwrittenElementOutsideItsSample) {
  const Case test = Case().Input(kFp32, {1, 4, 30, 30}).Conv({.channels = 1});
  const auto forget = [](std::byte* output) { std::fill_n(output + 4, 4, Case::kPoison); };
  EXPECT_NE(Findings(test, test.Build(), forget, 1).find("[0, 0, 0, 1] is "), std::string::npos);
}

TEST(RunnerTest, CatchesWritesBesideTheOutput) {
  const Case test =
      Case().Input(kFp32, {1, 3, 2, 2}).Then(Copy{}, {}, {.layout = {.channel_multiple = 4}});
  for (const int byte : {-1, 12, 60, 300}) {
    const auto stray = [&](std::byte* output) { output[byte] = std::byte{0}; };
    const std::string findings = Findings(test, test.Build(), stray);
    EXPECT_TRUE(findings.starts_with("a stray write at byte " + std::to_string(byte))) << findings;
  }
}

}  // namespace
}  // namespace convlane::test
