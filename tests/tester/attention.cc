#include "tests/tester/attention.h"

#include <cmath>

namespace convlane::test {
namespace {

Operand ByHead(Operand operand) {
  operand.view = operand.view.Transposed(Dims{0, 2, 1, 3});
  return operand;
}

}  // namespace

Case& AddAttention(Case& test, const AttentionShape& shape, std::vector<Operand> biases) {
  const auto tokens = [&](int64_t count, int64_t size) {
    return Dims{shape.batch, count, shape.heads, size};
  };
  const auto input = [&](int64_t count, int64_t size) {
    return ByHead(test.Input(shape.dtype, tokens(count, size), kDense, shape.values).last());
  };
  const Attention op{.scale = 1 / std::sqrt(static_cast<float>(shape.size)),
                     .bias = static_cast<Attention::Bias>(biases.size())};
  std::vector<Operand> inputs = {input(shape.keys, shape.size),
                                 input(shape.keys, shape.value_size)};
  for (Operand& bias : biases) {
    bias.view =
        bias.view.BroadcastTo({shape.batch, shape.heads, shape.queries, bias.view.shape.back()});
    inputs.push_back(bias);
  }
  const Operand result =
      ByHead(test.Blank(shape.dtype, tokens(shape.queries, shape.value_size), kDense).last());
  return test.From(input(shape.queries, shape.size)).Then(op, inputs, {.into = result});
}

Case AttentionCase(const AttentionShape& shape, const std::vector<Dims>& biases) {
  Case test;
  std::vector<Operand> operands;
  operands.reserve(biases.size());
  for (const Dims& bias : biases) operands.push_back(test.Constant(bias).last());
  return AddAttention(test, shape, operands);
}

}  // namespace convlane::test
