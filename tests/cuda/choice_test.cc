// Which kernels the back end chooses, which needs no GPU; and that those choices compute rightly.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "kernels/cuda/backend.h"
#include "tests/tester/fixture.h"

namespace convlane::test {
namespace {

using enum DType;
using enum Pool::Kind;

std::vector<Path> CudaPaths() {
  std::vector<Path> paths = Backends();
  std::erase_if(paths, [](const Path& path) { return path.kind != Path::Kind::kCuda; });
  return paths;
}

class ChoiceTest : public BackendTest {
 protected:
  // `start` begins the names of the tasks' first kernels, joined by " | ".
  void ExpectChoice(const Case& test, std::optional<int> tasks, const std::string& start) {
    const Compiled compiled = cuda::Compile(test.Build(), TargetOf(GetParam().options)).value();
    const std::string names =
        absl::StrJoin(compiled.tasks, " | ",
                      [](std::string* text, const Task& task) { *text += task.kernels[0].name; });
    if (tasks) {
      EXPECT_EQ(compiled.tasks.size(), *tasks) << names;
    }
    EXPECT_TRUE(absl::StartsWith(names, start)) << names;
    ExpectMatch(test);
  }
};
INSTANTIATE_TEST_SUITE_P(, ChoiceTest, testing::ValuesIn(CudaPaths()),
                         testing::PrintToStringParamName());

TEST_P(ChoiceTest, ManyTapsOfFewChannelsAreNotPaddedForTensorCores) {
  ExpectChoice(
      Case().Input(kFloat16, {1, 1, 40'003}).Conv({.channels = 5, .taps = {40'000}, .pads = {0}}),
      1, "simt");
}

TEST_P(ChoiceTest, PoolsOfOneInputShareALaunch) {
  for (const DType dtype : {kFloat16, kFloat32}) {
    Case test;
    const Operand x = test.Input(dtype, {2, 40, 11, 20}, {}, {.nan_share = 0.1F}).last();
    for (const int taps : {9, 5, 13}) test.From(x).Pool(kMax, {.taps = {taps, taps}});
    ExpectChoice(test, 1, "nested max x3");
  }
}

TEST_P(ChoiceTest, ChainedPoolsShareALaunchAsFarAsItReaches) {
  Case test = Case().Input(kFloat16, {1, 16, 9, 17});
  for (int i = 0; i < 3; ++i) test.Pool(kMax, {.taps = {7, 7}}).Keep();
  ExpectChoice(test, 2, "nested max x2 | nested max x1");
}

TEST_P(ChoiceTest, ManyPyramidRowsShareBlocks) {
  const Geometry window = {.taps = {5, 5}};
  ExpectChoice(
      Case().Input(kFloat16, {12, 200, 13, 7}).Pool(kMax, window).Keep().Pool(kMax, window), 1,
      "nested max x2");
}

TEST_P(ChoiceTest, AMaximumAndAMinimumStayApart) {
  const Geometry window = {.taps = {3, 3}};
  ExpectChoice(Case().Input(kFloat16, {1, 8, 9, 9}).Pool(kMax, window).Pool(kMin, window), 2,
               "nested max x1");
}

TEST_P(ChoiceTest, SmallCopiesShareALaunch) {
  Case test;
  const Operand joined = test.Blank(kFloat16, {1, 80, 5, 7}).last();
  for (int i = 0; i < 10; ++i) {
    test.Input(i % 2 == 0 ? kFloat16 : kUint8, {1, 8, 5, 7}, {.dense = i % 3 == 0})
        .Then(Copy{}, {}, {.into = ChannelSlice(joined, 8 * i, 8)});
  }
  ExpectChoice(test, 2, "copy batch | copy batch");
}

TEST_P(ChoiceTest, ACopyOfACopyWaits) {
  ExpectChoice(Case().Input(kFloat32, {1, 8, 5, 7}).Then(Copy{}).Then(Copy{}), 2, "copy | copy");
}

TEST_P(ChoiceTest, LargeCopiesTakeSeveralRowsAThread) {
  for (const DType dtype : {kFloat32, kUint8}) {
    Case test = Case().Input(dtype, {1, 3, 301, 402});
    Operand doubled = test.last();
    doubled.view = {.dtype = dtype, .shape = {301, 2, 402, 2, 3}, .strides = {1206, 0, 3, 0, 1}};
    ExpectChoice(test.From(doubled).Then(Copy{}, {}, {.layout = kDense}), 1, "copy rows in packs");
  }
  for (const DType dtype : {kFloat16, kFloat32}) {
    ExpectChoice(Case().Input(kUint16, {1, 3, 300, 402}).Then(Copy{}, {}, {dtype}), 1, "copy rows");
    ExpectChoice(Case().Input(dtype, {1, 3, 300, 402}).Then(Copy{}, {}, {kUint16}), 1, "copy rows");
  }
}

TEST_P(ChoiceTest, ADetectorsHeadIsTransposedInTiles) {
  ExpectChoice(Case().Input(kFloat16, {2, 85, 525}, kDense).Then(Copy{}, {}, {.dtype = kFloat32}),
               1, "transpose");
}

TEST_P(ChoiceTest, LargeOperandsWithNoCommonPacksTakeLanes) {
  const Elementwise gated{Function::kMul, {Activation::Kind::kSigmoid}};
  for (const int channels : {3, 80, 85}) {
    for (const Layout& layout : {Layout{}, kDense, Layout{.channels_before = 1}}) {
      Case test;
      const Operand other = test.Input(kFloat16, {1, channels, 150'001 / channels | 1}).last();
      test.Input(kFloat32, other.view.shape, {.channels_after = 1})
          .Then(gated, {other}, {.layout = layout});
      ExpectChoice(test, 1, "element-wise in lanes");
    }
  }
}

TEST_P(ChoiceTest, HalfProductsTakeTensorCoresInEveryOrientation) {
  for (int transposes = 0; transposes < 8; ++transposes) {
    for (const int ragged : {0, 3}) {
      Case test;
      // Axis 1 is innermost unless the layout is dense.
      const auto layout = [&](int bit) {
        return Layout{.dense = (transposes & bit) != 0, .channel_multiple = 8};
      };
      const Operand b = test.Input(kFloat16, {2, 136 + ragged, 72 + ragged}, layout(1)).last();
      test.Input(kFloat16, {2, 80 + ragged, 136 + ragged}, layout(2))
          .Then(MatMul{}, {b}, {.layout = layout(4)});
      ExpectChoice(test, 1, "matmul mma");
    }
  }
}

TEST_P(ChoiceTest, LongReductionsAreSplit) {
  ExpectChoice(Case().Input(kFloat16, {1, 16, 111, 113}).Then(Reduce{Reduction::kMean, {2, 3}}), 1,
               "reduce in packs split");
  ExpectChoice(Case().Input(kInt32, {1, 50'001}).Then(Reduce{Reduction::kMax, {1}}), 1,
               "reduce split");
  for (const DType dtype : {kFloat16, kInt64}) {
    ExpectChoice(Case().Input(dtype, {3, 50'001}).Then(Reduce{Reduction::kArgMin, {1}}), 1,
                 "reduce split");
  }
}

Case Normalized(const Dims& shape, const Dims& axes) {
  Case test;
  Operand gain = test.Constant({1, shape[1], 1, 1}).last();
  gain.view = gain.view.BroadcastTo(shape);
  return test.Input(kFloat16, shape, {}, {.low = 3, .high = 5}).Then(Normalize{axes}, {gain, gain});
}

TEST_P(ChoiceTest, LayerNormalisationStaysInRegisters) {
  for (const int channels : {8, 96, 768}) {
    ExpectChoice(Normalized({2, channels, 3, 5}, {1}), 1, "normalize in registers");
  }
}

TEST_P(ChoiceTest, InstanceNormalisationOfALargeImageIsSplit) {
  ExpectChoice(Normalized({1, 16, 111, 113}, {2, 3}), 1, "moments in packs split");
  ExpectChoice(Normalized({1, 3, 111, 113}, {2, 3}), 1, "moments split");
}

// Leaves the gates as the last result, and returns x.
Operand Gates(Case& test, DType dtype, const Dims& shape, int64_t hidden) {
  const Layout padded = {.channel_multiple = 8};
  const Operand x = test.Input(dtype, shape, {.channels_before = 8}, {.low = -1, .high = 3}).last();
  test.Then(Reduce{Reduction::kMean, {2, 3}}, {}, {.layout = padded})
      .Conv({.channels = hidden,
             .activation = {Activation::Kind::kSilu},
             .result = {.layout = padded}})
      .Conv({.channels = shape[1], .activation = {Activation::Kind::kSigmoid}});
  return x;
}

Case& Scale(Case& test, const Operand& x) {
  Operand gates = test.last();
  gates.view = gates.view.BroadcastTo(x.view.shape);
  return test.From(gates).Then(Elementwise{Function::kMul}, {x});
}

TEST_P(ChoiceTest, SqueezeAndExciteIsOneTask) {
  const std::pair<Dims, int64_t> blocks[] = {
      {{1, 8, 1, 1}, 1},     {{2, 72, 28, 27}, 24},   {{1, 32, 112, 112}, 8}, {{3, 144, 9, 5}, 6},
      {{2, 1152, 7, 7}, 48}, {{1, 960, 23, 23}, 240}, {{9, 200, 40, 40}, 129}};
  for (const DType dtype : {kFloat16, kFloat32}) {
    for (const auto& [shape, hidden] : blocks) {
      Case test;
      const Operand x = Gates(test, dtype, shape, hidden);
      ExpectChoice(Scale(test, x), 1, "squeeze");
    }
  }
}

TEST_P(ChoiceTest, GatesThatAreAlsoAnOutputAreStored) {
  Case test;
  const Operand x = Gates(test, kFloat16, {1, 64, 5, 5}, 16);
  ExpectChoice(Scale(test.Keep(), x), std::nullopt, "reduce");
}

TEST_P(ChoiceTest, LargeDepthwiseWindowsReadAHalo) {
  constexpr Layout kSlice = {.channels_before = 8, .channels_after = 4};
  for (const DType dtype : {kFloat16, kFloat32}) {
    for (const auto& [taps, stride] : {std::pair(5, 1), {5, 2}, {7, 1}}) {
      ExpectChoice(Case()
                       .Input(dtype, {3, 124, 31, 29}, kSlice)
                       .Conv({.channels = 124,
                              .taps = {taps, taps},
                              .strides = {stride},
                              .pads = {1, 3, 2, 0},
                              .groups = 124,
                              .activation = {Activation::Kind::kSilu},
                              .residual = taps == 5 ? Conv::Residual::kBeforeActivation
                                                    : Conv::Residual::kAfterActivation,
                              .result = {.layout = kSlice}}),
                   1, "depthwise halo");
    }
  }
}

TEST_P(ChoiceTest, DilatedDepthwiseRunsInterleave) {
  for (const DType dtype : {kFloat16, kFloat32}) {
    for (const Dims& dilations : {Dims{2, 2}, Dims{3, 1}, Dims{1, 5}, Dims{6, 40}}) {
      ExpectChoice(Case()
                       .Input(dtype, {2, 12, 9, 23})
                       .Conv({.channels = 12,
                              .taps = {3, 3},
                              .dilations = dilations,
                              .groups = 12,
                              .residual = Conv::Residual::kBeforeActivation}),
                   1, "depthwise run");
    }
  }
}

TEST_P(ChoiceTest, NarrowGroupsSlide) {
  for (const DType dtype : {kFloat16, kFloat32}) {
    for (const int taps : {2, 7, 19}) {
      for (const auto& [stride, dilation] : {std::pair(1, 1), {2, 1}, {1, 3}, {3, 2}, {1, 50}}) {
        ExpectChoice(Case()
                         .Input(dtype, {2, 14, 5, 43})
                         .Conv({.channels = 21,
                                .taps = {3, taps},
                                .strides = {1, stride},
                                .dilations = {2, dilation},
                                .groups = 7,
                                .activation = {Activation::Kind::kTanh},
                                .residual = Conv::Residual::kAfterActivation}),
                     1, "sliding");
      }
    }
    ExpectChoice(Case()
                     .Input(dtype, {2, 3, 3, 4, 5, 6})
                     .Conv({.channels = 3, .taps = {2, 3, 3, 3}, .groups = 3}),
                 1, "sliding");
  }
}

TEST_P(ChoiceTest, LongRowsAreSortedInPartsAndMerged) {
  for (const DType dtype : {kFloat32, kInt64}) {
    ExpectChoice(Case().Input(dtype, {2, 9000}).Then(TopK{.axis = 1, .k = 5000}), 1, "sort, merge");
    ExpectChoice(Case().Input(dtype, {2, 66'000}).Then(TopK{1, 65'999, false}), 1,
                 "sort, merge, merge");
    ExpectChoice(Case().Input(dtype, {16, 8401}).Then(TopK{1, 300}), 1, "sort, merge");
    ExpectChoice(Case().Input(dtype, {70, 2500}).Then(TopK{1, 700}), 1, "sort");
  }
}

TEST_P(ChoiceTest, TinyMatricesTakeAThreadForEachResult) {
  for (const Layout& layout : {Layout{}, kDense}) {
    Case test;
    const Operand b = test.Input(kFloat16, {301, 7, 3}, layout).last();
    ExpectChoice(test.Input(kFloat32, {301, 4, 7}).Then(MatMul{}, {b}, {.layout = layout}), 1,
                 "dot products");
  }
}

TEST_P(ChoiceTest, PicturesAreConvolvedFromAPatch) {
  for (int seed = 0; seed < 60; ++seed) {
    Random random(seed);
    const int64_t groups = random.Pick({1, 1, 1, 2, 3});
    const DType dtype = random.OneIn(3) ? kFloat16 : kFloat32;
    const int64_t stride = random.Pick({1, 1, 2});
    const Layer layer = {
        .channels =
            groups * (dtype == kFloat16 ? random.Int(1, 7) : random.Pick({1, 3, 4, 5, 8, 43})),
        .taps = {random.Int(1, 5), random.Int(2, 7)},
        .strides = {random.Pick({1, stride}), stride},
        .dilations = {1, random.Pick({1, 1, 3})},
        .pads = {random.Int(0, 3), random.Int(0, 9), random.Int(0, 3), random.Int(0, 9)},
        .groups = groups,
        .activation = {random.OneIn(2) ? Activation::Kind::kSilu : Activation::Kind::kNone},
        .residual = random.OneIn(3) ? Conv::Residual::kAfterActivation : Conv::Residual::kNone};
    const Dims shape = {random.Int(1, 2), groups * random.Int(1, 3), random.Int(24, 30),
                        stride * random.Int(90, 270)};
    ExpectChoice(Case(seed).Input(dtype, shape, {.dense = random.OneIn(3)}).Conv(layer), 1,
                 "patch");
  }
  ExpectChoice(Case().Input(kFloat32, {4, 3, 185, 250}).Conv({.channels = 56, .taps = {3, 3}}), 1,
               "patch");
}

TEST_P(ChoiceTest, StridedAndFlatMaximaSlide) {
  const Geometry windows[] = {{.taps = {1, 15}},
                              {.taps = {2, 2}, .strides = {2}, .pads = {0}, .ceil_mode = true},
                              {.taps = {3, 3}, .strides = {2}},
                              {.taps = {17, 9}, .strides = {3, 2}},
                              {.taps = {7, 7}, .strides = {1, 5}}};
  for (const Geometry& window : windows) {
    for (const DType dtype : {kUint8, kFloat16}) {
      ExpectChoice(Case().Input(dtype, {2, 3, 37, 101}).Pool(dtype == kUint8 ? kMin : kMax, window),
                   1, "sliding max");
    }
  }
  ExpectChoice(Case().Input(kFloat16, {2, 40, 37, 71}).Pool(kMax, windows[3]), 1,
               "sliding max in packs");
}

TEST_P(ChoiceTest, FewLargeAveragesAreReductions) {
  for (const int channels : {3, 24}) {
    const Geometry window = {
        .taps = {13, 9}, .strides = {11, 12}, .dilations = {1, 2}, .pads = {0}};
    ExpectChoice(Case().Input(kFloat16, {2, channels, 37, 45}).Pool(kAverage, window), 1, "reduce");
  }
}

TEST_P(ChoiceTest, LongSumsOfFewProductsAreSplit) {
  for (const DType dtype : {kFloat16, kFloat32}) {
    for (const Layout& layout : {Layout{}, kDense}) {
      Case test;
      const Operand b = test.Input(dtype, {2, 3001, 70}, layout).last();
      test.Input(dtype, {2, 5, 3001}, layout).Then(MatMul{}, {b}, {.layout = layout});
      ExpectChoice(test, 1, dtype == kFloat16 ? "matmul mma 64x64 split" : "matmul 32x32 split");
    }
  }
}

TEST_P(ChoiceTest, SoftmaxStaysInRegistersOrIsSplit) {
  for (const bool log : {false, true}) {
    for (const int channels : {8, 72, 4096}) {
      ExpectChoice(Case().Input(kFloat16, {2, channels, 3}).Then(Softmax{1, log}), 1,
                   "softmax in registers");
    }
    ExpectChoice(Case().Input(kFloat32, {3, 40'001}).Then(Softmax{1, log}), 1, "powers split");
  }
  ExpectChoice(Case().Input(kFloat16, {1, 5, 300'000}).Then(Softmax{1}), 1, "softmax");
  Tensor masked(*TensorType::Make(kFloat32, {1, 40'001}));
  std::ranges::fill(masked.mutable_values<float>().first(30'000), -INFINITY);
  std::ranges::fill(masked.mutable_values<float>().subspan(30'000), 1);
  ExpectChoice(Case().Input(masked).Then(Softmax{1}), 1, "powers split");
}

TEST_P(ChoiceTest, LargeComparisonsTakeLanes) {
  for (const Function function : {Function::kLess, Function::kEqual}) {
    for (const Layout& layout : {Layout{}, kDense}) {
      Case test;
      const Operand other = test.Input(kFloat32, {1, 16, 9001}, layout, {.whole = true}).last();
      test.Input(kFloat16, other.view.shape, {}, {.whole = true})
          .Then(Elementwise{function}, {other});
      ExpectChoice(test, 1, "element-wise in lanes");
    }
  }
}

TEST_P(ChoiceTest, WholeRowsAreGatheredInPacks) {
  for (const DType dtype : {kUint8, kFloat16, kFloat32, kInt64}) {
    for (const int64_t columns : {48, 49}) {
      Case test;
      Operand rows = test.Input(kInt32, {3, 70, 1}, kDense, {.low = -40, .high = 40}).last();
      rows.view = rows.view.BroadcastTo({3, 70, columns});
      test.Input(dtype, {3, 37, columns}, kDense).Then(Gather{1}, {rows}, {.layout = kDense});
      ExpectChoice(test, 1, columns == 48 ? "gather in packs" : "gather");
    }
  }
}

TEST_P(ChoiceTest, TheBlockThatSelectsBoxesGathersThem) {
  Case test;
  const Operand head = test.Input(kFloat16, {2, 99, 5}, kDense).last();
  test.Input(kInt64, {2, 64}, kDense).Detect({}, head, kDense);
  const Compiled compiled = cuda::Compile(test.Build(), TargetOf(GetParam().options)).value();
  ASSERT_EQ(compiled.tasks.size(), 2);
  EXPECT_EQ(compiled.tasks[1].kernels[0].name, "select and gather boxes");
}

TEST(CompileStepTest, AddsBuffersAndLeavesTheSteps) {
  Program program =
      Case().Input(kFloat32, {1, 50'000}).Then(Copy{}).Then(Reduce{Reduction::kSum, {1}}).Build();
  const size_t buffers = program.buffers.size();
  const std::vector<Task> tasks = cuda::CompileStep(program, 1, {}).value();
  ASSERT_EQ(tasks.size(), 1);
  EXPECT_EQ(tasks[0].steps, std::vector{1});
  EXPECT_EQ(tasks[0].reads, program.steps[1].inputs());
  EXPECT_EQ(program.steps.size(), 2);
  EXPECT_EQ(program.buffers.size(), buffers + 1);
}

}  // namespace
}  // namespace convlane::test
