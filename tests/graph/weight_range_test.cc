// Weights that FP16 cannot hold as they are get an exponent.
#include <gtest/gtest.h>

#include <cmath>

#include "tests/graph/support/check.h"
#include "tests/graph/support/net.h"

namespace convlane::test {
namespace {

// Of a layer whose 16 filters are scaled, the first `count` by `scale`: the largest share of a
// scaled filter's norm that it loses in FP16.
double LossInHalves(float scale, int count, bool is_last) {
  Net net;
  std::vector<float> scales(16, 1);
  std::fill_n(scales.begin(), count, scale);
  const Value y = net.Mul(net.Conv(net.Input({1, 32, 4, 4}), {.filters = 16}),
                          net.graph.AddConstant(Tensor::Floats({16, 1, 1}, scales)));
  net.Output(is_last ? y : net.Conv(y));
  const Program program =
      graph::Compile(net.graph, kGpuRules, {.precision = graph::Precision::kFloat16}).value();
  const Step& step = *std::ranges::find_if(
      program.steps, [](const Step& each) { return std::holds_alternative<Conv>(each.op()); });
  const int exponent = std::get<Conv>(step.op()).weight_exponent;
  const std::span<const float> weights =
      program.buffers[step.input(Conv::kWeights).buffer].constant->values<float>();
  double worst = 0;
  for (int64_t filter = 0; filter < count; ++filter) {
    double lost = 0;
    double norm = 0;
    for (const float weight : weights.subspan(filter * 32, 32)) {
      const float scaled = std::ldexp(weight, exponent);
      lost = std::hypot(lost, scaled - static_cast<float>(static_cast<Half>(scaled)));
      norm = std::hypot(norm, scaled);
    }
    worst = std::max(worst, lost / norm);
  }
  return worst;
}

TEST(WeightRange, AFoldedScaleCostsNoDigits) {
  constexpr double kHalfRounding = 0x1p-11;
  for (const float scale : {1e-9F, 1e-6F, 1e-4F, 1.0F, 1e7F}) {
    EXPECT_LT(LossInHalves(scale, 16, /*is_last=*/false), kHalfRounding) << scale;
  }
  EXPECT_LT(LossInHalves(1e-6F, 1, /*is_last=*/true), kHalfRounding);
}

}  // namespace
}  // namespace convlane::test
