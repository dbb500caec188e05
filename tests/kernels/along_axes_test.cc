// Matrix products, reductions, softmax, normalisation and top-k.
#include "tests/tester/fixture.h"
#include "tests/tester/names.h"

namespace convlane::test {
namespace {

constexpr std::array<Layout, 3> kLayouts = {{{}, kDense, {.channels_before = 3}}};

struct Along {
  Dims shape;
  Dims axes;
};
const Along kOneAxis[] = {{{1, 1}, {1}},        {{3, 1000}, {1}},      {{2, 80, 7, 9}, {1}},
                          {{2, 5, 7, 16}, {3}}, {{2, 3, 300, 5}, {2}}, {{9, 33}, {0}},
                          {{1, 20'000}, {1}}};
const Along kSeveralAxes[] = {{{2, 72, 14, 14}, {2, 3}},
                              {{1, 16, 56, 56}, {2, 3}},
                              {{3, 5, 6, 7}, {0, 2}},
                              {{2, 6, 9, 9}, {1, 2, 3}},
                              {{4, 3, 50, 60}, {0, 1, 2, 3}}};

CONVLANE_BACKEND_SUITE(MatMulTest, Backends());

// `columns_first` stores the matrices transposed.
Operand Matrices(Case& test, DType dtype, Dims shape, bool columns_first) {
  if (columns_first) std::swap(shape[2], shape[3]);
  Operand x = test.Input(dtype, shape, kDense).last();
  if (columns_first) x.view = x.view.Transposed(Dims{0, 1, 3, 2});
  return x;
}

TEST_P(MatMulTest, SizesAroundTheTileEdge) {
  for (const DType dtype : kFloats) {
    for (const auto& [m, k, n] : {std::tuple(1, 1, 1),
                                  {1, 512, 100},
                                  {64, 64, 64},
                                  {65, 33, 129},
                                  {200, 32, 200},
                                  {7, 700, 3}}) {
      Case test;
      const Operand b = test.Input(dtype, {k, n}, kDense).last();
      ExpectMatch(test.Input(dtype, {m, k}, kDense).Then(MatMul{}, {b}, {.layout = kDense}));
    }
  }
}

TEST_P(MatMulTest, RandomBatchesAndViews) {
  for (int seed = 0; seed < (is(Path::Kind::kCudnn) ? 6 : 40); ++seed) {
    Random random(seed);
    Case test(seed);
    const auto size = [&] { return random.OneIn(2) ? 8 * random.Int(1, 10) : random.Int(1, 70); };
    const Dims shape = {random.Int(1, 2), random.Int(1, 3), size(), size()};
    const DType dtype = random.Pick(kFloats);
    const DType other = random.OneIn(4) ? random.Pick(kFloats) : dtype;
    const Dims b_shape = {random.Pick({1, shape[0]}), shape[1], shape[3], size()};
    Operand b = Matrices(test, other, b_shape, random.OneIn(2));
    b.view = b.view.BroadcastTo({shape[0], shape[1], shape[3], b_shape[3]});
    test.From(Matrices(test, dtype, shape, random.OneIn(2)));
    ExpectMatch(test.Then(MatMul{}, {b}, {random.Pick(kFloats), {.dense = !random.OneIn(4)}}));
  }
}

CONVLANE_BACKEND_SUITE(ReduceTest, Backends());

TEST_P(ReduceTest, SumsAndExtremes) {
  using enum Reduction;
  Random random(1);
  for (const std::span<const Along> group : {std::span<const Along>(kOneAxis), {kSeveralAxes}}) {
    for (const auto& [shape, axes] : group) {
      for (const Reduction reduction : {kSum, kMean, kMax, kMin}) {
        for (const DType dtype : {kFp16, kFp32, DType::kInt64}) {
          ExpectMatch(
              Case().Input(dtype, shape, random.Pick(kLayouts)).Then(Reduce{reduction, axes}));
        }
      }
    }
  }
}

TEST_P(ReduceTest, Products) {
  const Reduce product = {Reduction::kProduct, {1}};
  ExpectMatch(Case().Input(kFp32, {5, 300}, {}, {.low = 0.9F, .high = 1.1F}).Then(product));
  ExpectMatch(Case().Input(DType::kInt64, {5, 6, 7}, {}, {.low = -5, .high = 5}).Then(product));
}

TEST_P(ReduceTest, NoAxes) {
  ExpectMatch(Case().Input(kFp32, {3, 4}).Then(Reduce{Reduction::kMean, {}}));
}

TEST_P(ReduceTest, FindsTheFirstOfEquals) {
  Random random(1);
  for (const auto& [shape, axes] : kOneAxis) {
    for (const Reduction reduction : {Reduction::kArgMax, Reduction::kArgMin}) {
      for (const DType dtype : {kFp16, kFp32, DType::kUint8}) {
        ExpectMatch(Case()
                        .Input(dtype, shape, random.Pick(kLayouts), {.high = 40, .whole = true})
                        .Then(Reduce{reduction, axes}));
      }
    }
  }
}

TEST_P(ReduceTest, NanWins) {
  using enum Reduction;
  for (const Reduction reduction : {kMax, kMin, kArgMax, kArgMin}) {
    ExpectMatch(
        Case().Input(kFp32, {20, 70}, {}, {.nan_share = 0.02F}).Then(Reduce{reduction, {1}}));
  }
}

CONVLANE_BACKEND_SUITE(SoftmaxTest, Backends());

TEST_P(SoftmaxTest, AlongEachAxis) {
  Random random(1);
  for (const auto& [shape, axes] : kOneAxis) {
    for (const DType dtype : kFloats) {
      for (const bool log : {false, true}) {
        const Result result = {random.Pick(kFloats), random.Pick(kLayouts)};
        ExpectMatch(Case()
                        .Input(dtype, shape, random.Pick(kLayouts), {.low = -8, .high = 8})
                        .Then(Softmax{static_cast<int>(axes[0]), log}, {}, result));
      }
    }
  }
}

TEST_P(SoftmaxTest, LargeLogitsDoNotOverflow) {
  ExpectMatch(Case().Input(kFp32, {4, 100}, {}, {.low = 9990, .high = 1e4F}).Then(Softmax{1}));
  ExpectMatch(
      Case().Input(kFp32, {4, 100}, {}, {.low = -1e4F, .high = 1e4F}).Then(Softmax{1, true}));
}

CONVLANE_BACKEND_SUITE(NormalizeTest, Backends());

// With a scale and a bias for each channel.
Case Normalized(const Along& along, DType dtype, const Layout& layout, const Values& values = {}) {
  Case test;
  Dims channels(along.shape.size(), 1);
  channels[1] = along.shape[1];
  std::vector<Operand> affine = {test.Constant(channels).last(), test.Constant(channels).last()};
  for (Operand& each : affine) each.view = each.view.BroadcastTo(along.shape);
  return test.Input(dtype, along.shape, layout, values)
      .Then(Normalize{along.axes}, affine, {dtype, layout});
}

TEST_P(NormalizeTest, OverAnyAxes) {
  for (const std::span<const Along> group : {std::span<const Along>(kOneAxis), {kSeveralAxes}}) {
    for (const Along& along : group) {
      for (const DType dtype : kFloats) {
        for (const Layout& layout : kLayouts) ExpectMatch(Normalized(along, dtype, layout));
      }
    }
  }
}

TEST_P(NormalizeTest, MeanFarFromZero) {
  ExpectMatch(Normalized({{3, 768}, {1}}, kFp32, {}, {.low = 999, .high = 1001}));
}

// One rounding in the mean would be magnified by 1 / sqrt(epsilon).
TEST_P(NormalizeTest, AFlatRowOfLargeValuesGivesZeros) {
  for (const Along& along :
       {Along{{3, 768}, {1}}, {{3, 771}, {1}}, {{2, 300'001}, {1}}, {{1001, 24}, {0}}}) {
    for (const float level : {1000.1F, -54321.7F, 3.3e7F}) {
      Case test;
      const auto filled = [&](float value) {
        return test
            .Input(Tensor::Floats(along.shape, std::vector<float>(Product(along.shape), value)))
            .last();
      };
      const std::vector<Operand> affine = {filled(1), filled(0)};
      const Operand y =
          test.From(filled(level)).Then(Normalize{along.axes}, affine, {kFp32, kDense}).last();
      Expect(test, [&](const Runner& runner) {
        const std::span values(reinterpret_cast<const float*>(runner.buffer(y.buffer)),
                               y.view.elements());
        return std::ranges::all_of(values, [](float value) { return std::abs(value) < 1e-3F; })
                   ? ""
                   : std::to_string(values[0]);
      });
    }
  }
}

CONVLANE_BACKEND_SUITE(TopKTest, Backends());

TEST_P(TopKTest, KeepsEqualsInOrder) {
  Random random(1);
  for (const auto& [shape, axes] : kOneAxis) {
    const int64_t size = shape[axes[0]];
    for (const int64_t k : {int64_t{1}, std::min<int64_t>(size, 5), std::min<int64_t>(size, 300)}) {
      for (const DType dtype : {kFp16, kFp32, DType::kInt64}) {
        const TopK top = {.axis = static_cast<int>(axes[0]), .k = k, .largest = random.OneIn(2)};
        ExpectMatch(
            Case()
                .Input(dtype, shape, random.Pick(kLayouts), {.low = -99, .high = 99, .whole = true})
                .Then(top));
      }
    }
  }
}

TEST_P(TopKTest, NanRanksAboveEveryNumber) {
  for (const bool largest : {true, false}) {
    ExpectMatch(Case().Input(kFp32, {3, 50}, {}, {.nan_share = 0.1F}).Then(TopK{1, 48, largest}));
  }
}

}  // namespace
}  // namespace convlane::test
