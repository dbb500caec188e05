// Each way to spell attention becomes the one primitive, and keeps its results.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <limits>

#include "tests/graph/support/check.h"
#include "tests/graph/support/net.h"

namespace convlane::test {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

constexpr float kInfinity = std::numeric_limits<float>::infinity();

class AttentionIdioms : public testing::Test, public Net {
 protected:
  // [2, 3 heads, tokens, size], from the order in which a projection leaves them.
  Value Heads(int64_t tokens, int64_t size = 8) {
    return Transpose(Input({2, tokens, 3, size}), {0, 2, 1, 3});
  }
  Value Swapped(Value x) { return Transpose(x, {0, 1, 3, 2}); }
  Value Product(Value a, Value b) { return Apply(MatMul{}, {a, b}); }
  Value Scores(int64_t size = 8) { return Product(Heads(5, size), Swapped(Heads(6, size))); }
  Value Shares(Value scores) {
    return Apply(Softmax{.axis = static_cast<int>(shape(scores).size()) - 1}, {scores});
  }
  Value Attend(Value scores, int64_t size = 8) { return Product(Shares(scores), Heads(6, size)); }

  std::vector<std::string> StepsFor(Value output) {
    Output(output);
    const Reference reference(graph);
    Program program;
    for (const auto precision : {graph::Precision::kFloat16, graph::Precision::kAsIs}) {
      program = graph::Compile(graph, kGpuRules, {.precision = precision}).value();
      EXPECT_EQ(BrokenRule(program), "") << Listing(program);
      EXPECT_EQ(reference.Mismatch(program, CpuBackend()), "") << Listing(program);
    }
    graph = {};
    return StepsOf(program);
  }
};

TEST_F(AttentionIdioms, ScalesAnywhere) {
  EXPECT_THAT(StepsFor(Attend(Div(Scores(), Number(3)))), ElementsAre("attention"));
  EXPECT_THAT(
      StepsFor(Attend(Product(Mul(Heads(5), Number(0.5F)), Swapped(Mul(Number(0.7F), Heads(6)))))),
      ElementsAre("attention"));
  EXPECT_THAT(StepsFor(Attend(Mul(Scores(), Weights({3, 1, 1})))), ElementsAre("mul", "attention"));
  EXPECT_THAT(StepsFor(Attend(Mul(Scores(), Number(-1)))), ElementsAre("mul", "attention"));
}

TEST_F(AttentionIdioms, AMaskOfZerosAndAGuardAgainstNan) {
  const Value shares = Shares(Add(Scores(), Filled({5, 6}, 0)));
  const Value is_nan = Call(Function::kNot, {Call(Function::kEqual, {shares, shares})});
  EXPECT_THAT(StepsFor(Product(Call(Function::kWhere, {is_nan, Number(0), shares}), Heads(6))),
              ElementsAre("attention"));
}

TEST_F(AttentionIdioms, BiasesAndMasks) {
  EXPECT_THAT(StepsFor(Attend(Mul(Add(Scores(), Weights({3, 5, 6})), Number(2)))),
              ElementsAre("attention with bias"));
  EXPECT_THAT(StepsFor(Attend(Add(Input({2, 1, 1, 6}), Scores()))),
              ElementsAre("attention with bias"));
  const Value hidden = Call(Function::kLess, {Weights({5, 6}), Number(-0.5F)});
  EXPECT_THAT(StepsFor(Attend(Call(Function::kWhere, {hidden, Number(-kInfinity), Scores()}))),
              ElementsAre("attention with bias"));
}

TEST_F(AttentionIdioms, AMaskForEachWindow) {
  const Value biased = Add(Product(Input({4, 3, 5, 8}), Input({4, 3, 8, 5})), Weights({3, 5, 5}));
  const Value masked = Add(Reshape(biased, {2, 2, 3, 5, 5}), Weights({2, 1, 5, 5}));
  EXPECT_THAT(StepsFor(Product(Shares(Reshape(masked, {4, 3, 5, 5})), Input({4, 3, 5, 8}))),
              ElementsAre("attention with bias"));
}

TEST_F(AttentionIdioms, ABiasForTheRowAndTheColumnOfAKey) {
  const Dims grid = {2, 3, 5, 2, 3};
  const auto rows = [&] { return Input({2, 3, 5, 2, 1}); };
  const auto columns = [&] { return Input({2, 3, 5, 1, 3}); };
  EXPECT_THAT(
      StepsFor(Attend(Reshape(Add(Add(Reshape(Scores(), grid), rows()), columns()), {2, 3, 5, 6}))),
      ElementsAre("attention with grid bias"));
  EXPECT_THAT(StepsFor(Attend(Add(Scores(), Reshape(Add(columns(), rows()), {2, 3, 5, 6})))),
              ElementsAre("attention with grid bias"));
}

TEST_F(AttentionIdioms, ValuesFirst) {
  EXPECT_THAT(StepsFor(Swapped(Product(Swapped(Heads(6, 16)), Swapped(Shares(Scores()))))),
              ElementsAre("attention"));
}

TEST_F(AttentionIdioms, SeparateProjectionsAreOneProduct) {
  const Value x = Input({2, 5, 16});
  const auto heads = [&] {
    const Value projected = Product(x, Weights({16, 24}, -0.3F, 0.3F));
    return Transpose(Reshape(projected, {2, 5, 3, 8}), {0, 2, 1, 3});
  };
  const Value shares = Shares(Product(heads(), Swapped(heads())));
  EXPECT_THAT(StepsFor(Product(shares, heads())), ElementsAre("conv 1", "attention"));
}

TEST_F(AttentionIdioms, OddHeadsArePaddedAndHugeOnesLeft) {
  EXPECT_THAT(StepsFor(Attend(Scores(5), 11)), Contains("attention"));
  EXPECT_THAT(StepsFor(Attend(Div(Scores(136), Number(12)))), Not(Contains("attention")));
}

TEST_F(AttentionIdioms, WhatOnlyLooksLikeItIsLeft) {
  const auto left = Not(Contains(HasSubstr("attention")));
  EXPECT_THAT(StepsFor(Product(Apply(Softmax{.axis = 2}, {Scores()}), Heads(6))), left);
  EXPECT_THAT(StepsFor(Product(Apply(Softmax{.axis = 3, .log = true}, {Scores()}), Heads(6))),
              left);
  EXPECT_THAT(StepsFor(Attend(Relu(Scores()))), left);
  EXPECT_THAT(StepsFor(Attend(Mul(Scores(), Weights({6})))), left);
  EXPECT_THAT(StepsFor(Attend(Reshape(Product(Heads(6), Swapped(Heads(5))), {2, 3, 5, 6}))), left);
  const Value hidden = Call(Function::kLess, {Weights({5, 6}), Number(0)});
  EXPECT_THAT(StepsFor(Attend(Call(Function::kWhere, {hidden, Number(-3), Scores()}))), left);
}

}  // namespace
}  // namespace convlane::test
