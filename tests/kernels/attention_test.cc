// Attention: lengths around the tiles' edges, head sizes, biases, masks and layouts.
#include "tests/tester/attention.h"

#include <cmath>
#include <limits>

#include "tests/tester/fixture.h"
#include "tests/tester/names.h"

namespace convlane::test {
namespace {

CONVLANE_BACKEND_SUITE(AttentionTest, ConvPaths());

TEST_P(AttentionTest, LengthsAroundTheTileEdges) {
  for (const DType dtype : kFloats) {
    for (const auto& [queries, keys] :
         {std::pair(1, 1), {49, 49}, {64, 64}, {65, 129}, {197, 197}, {5, 450}, {257, 31}}) {
      ExpectMatch(AttentionCase({.dtype = dtype, .heads = 2, .queries = queries, .keys = keys}));
    }
  }
}

TEST_P(AttentionTest, HeadSizes) {
  for (const DType dtype : kFloats) {
    for (const auto& [size, value_size] : {std::pair(8, 8),
                                           {24, 24},
                                           {32, 64},
                                           {48, 16},
                                           {72, 72},
                                           {96, 96},
                                           {104, 104},
                                           {128, 128}}) {
      ExpectMatch(AttentionCase(
          {.dtype = dtype, .queries = 70, .keys = 300, .size = size, .value_size = value_size}));
    }
  }
}

TEST_P(AttentionTest, MoreHeadsThanMultiprocessors) {
  ExpectMatch(AttentionCase({.batch = 30, .heads = 11, .queries = 130, .keys = 140, .size = 32}));
  ExpectMatch(AttentionCase({.batch = 9, .heads = 8, .queries = 257, .keys = 257}));
}

TEST_P(AttentionTest, Biases) {
  for (const DType dtype : kFloats) {
    for (const int64_t size : {32, 64, 80, 128}) {
      const AttentionShape shape = {
          .dtype = dtype, .batch = 2, .heads = 2, .queries = 75, .keys = 210, .size = size};
      ExpectMatch(AttentionCase(shape, {{2, 75, 210}}));
      ExpectMatch(AttentionCase(shape, {{2, 1, 1, 210}}));
      ExpectMatch(AttentionCase(shape, {{2, 2, 75, 14}, {2, 2, 75, 15}}));
    }
  }
}

TEST_P(AttentionTest, GridsAsWideAsATileOfKeys) {
  for (const auto& [size, columns] :
       {std::pair<int64_t, int64_t>(32, 64), {64, 64}, {80, 32}, {128, 32}}) {
    ExpectMatch(AttentionCase({.heads = 2, .queries = 140, .keys = 7 * columns, .size = size},
                              {{2, 140, 7}, {2, 140, columns}}));
  }
}

TEST_P(AttentionTest, MasksHideKeysAndAHiddenRowGivesZeros) {
  constexpr int kLength = 150;
  for (const DType dtype : kFloats) {
    for (const float hidden :
         {-std::numeric_limits<float>::infinity(), std::numeric_limits<float>::lowest()}) {
      // Each query sees the keys before it, so the first sees none.
      std::vector<float> mask;
      for (int i = 0; i < kLength * kLength; ++i)
        mask.push_back(i % kLength < i / kLength ? 0 : hidden);
      Case test;
      Operand bias = test.Input(Tensor::Floats({1, 1, kLength, kLength}, mask)).last();
      ExpectMatch(AddAttention(test, {.dtype = dtype, .queries = kLength, .keys = kLength},
                               {std::move(bias)}));
    }
  }
}

TEST_P(AttentionTest, LargeScoresDoNotOverflow) {
  for (const DType dtype : kFloats) {
    ExpectMatch(AttentionCase(
        {.dtype = dtype, .queries = 40, .keys = 300, .values = {.low = -30, .high = 30}}));
  }
}

TEST_P(AttentionTest, AnyLayoutsAndTypes) {
  Random random(1);
  for (int i = 0; i < 12; ++i) {
    Case test(i);
    const auto input = [&](const Dims& shape) {
      return test.Input(random.OneIn(4) ? kFp32 : kFp16, shape, {.dense = random.OneIn(2)}).last();
    };
    Operand keys = input({2, 1, 3, 2, 37, 16});
    keys.view = keys.view.BroadcastTo({2, 2, 3, 2, 37, 16});
    const Operand values = input({2, 2, 3, 2, 37, 24});
    input({2, 2, 3, 2, 21, 16});
    ExpectMatch(test.Then(Attention{.scale = 0.3F}, {keys, values},
                          {random.Pick(kFloats), {.dense = random.OneIn(2)}}));
  }
}

}  // namespace
}  // namespace convlane::test
