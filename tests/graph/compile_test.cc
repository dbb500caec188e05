// Each test states the steps that a graph should cost, and checks that they give its results.
#include "server/graph/compile.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <limits>
#include <numbers>

#include "server/graph/spatial.h"
#include "tests/graph/support/check.h"
#include "tests/graph/support/net.h"

namespace convlane::test {
namespace {

using Steps = std::vector<std::string>;
using Kind = Activation::Kind;
using graph::Precision;

class CompileTest : public testing::Test, public Net {
 protected:
  // Images come and go channels-last, so that they need no steps of their own.
  Value Image(int64_t channels = 8, DType dtype = DType::kFloat32) {
    return ToNchw(Input({2, 4, 6, channels}, dtype));
  }
  Value ToNchw(Value x) { return Transpose(x, {0, 3, 1, 2}); }
  Value ToNhwc(Value x) { return Transpose(x, {0, 2, 3, 1}); }
  Value PerChannel() { return Weights({8, 1, 1}, 0.5F, 2); }
  Value SiluConv(Value x, const ConvSpec& spec = {}) { return Silu(Conv(x, spec)); }

  // Compiles, checks, and starts a new graph.
  Steps StepsFor(const std::vector<Value>& outputs) {
    for (const Value output : outputs) Output(output);
    program_ = graph::Compile(graph, rules_, options_).value();
    EXPECT_EQ(BrokenRule(program_), "") << Listing(program_);
    EXPECT_EQ(Reference(graph).Mismatch(program_, CpuBackend()), "") << Listing(program_);
    graph = {};
    return StepsOf(program_);
  }
  Steps StepsForImage(Value output) { return StepsFor({ToNhwc(output)}); }

  // "hf": the first step stores FP16 and the second FP32.
  std::string Stores() const {
    std::string types;
    for (const Step& step : program_.steps) {
      const DType dtype = step.output().view.dtype;
      types += dtype == DType::kFloat16 ? 'h' : dtype == DType::kFloat32 ? 'f' : 'i';
    }
    return types;
  }

  LayoutRules rules_ = kGpuRules;
  graph::CompileOptions options_;
  Program program_;
};

class Rewrites : public CompileTest {};
class Layout : public CompileTest {};
class Storage : public CompileTest {
 protected:
  Storage() { options_.precision = Precision::kFloat16; }
};

TEST_F(Rewrites, CanBeTurnedOff) {
  options_.rewrites = false;
  EXPECT_EQ(StepsForImage(SiluConv(Image())), (Steps{"conv 1x1", "sigmoid", "mul"}));
}

TEST_F(Rewrites, DropDeadCodeAndRepeatedWork) {
  const Value x = Image();
  Conv(x);
  EXPECT_EQ(StepsForImage(Sub(Div(x, Number(3)), Div(x, Number(3)))), (Steps{"div", "sub"}));
}

TEST_F(Rewrites, FoldArithmeticByChannelIntoAConvolution) {
  Value x = Call(Function::kMulAdd, {Conv(Image()), PerChannel(), PerChannel()});
  x = Sub(PerChannel(), Div(Mul(Number(2), Sub(x, PerChannel())), PerChannel()));
  EXPECT_EQ(StepsForImage(Relu(x)), Steps{"conv 1x1 relu"});
}

TEST_F(Rewrites, LeaveArithmeticThatAConvolutionCannotTake) {
  EXPECT_EQ(StepsForImage(Mul(Conv(Image()), Weights({6}))), (Steps{"conv 1x1", "mul"}));
  EXPECT_EQ(StepsForImage(Relu(Add(Mul(Relu(Conv(Image())), PerChannel()), PerChannel()))),
            (Steps{"conv 1x1 relu", "mul-add relu"}));
  const Value shared = Conv(Image());
  EXPECT_EQ(StepsFor({ToNhwc(Mul(shared, PerChannel())), ToNhwc(shared)}),
            (Steps{"conv 1x1", "mul"}));
  Output(Div(Conv(Image()), Number(0)));
  EXPECT_EQ(StepsOf(graph::Compile(graph, rules_).value()), (Steps{"conv 1x1", "div"}));
}

TEST_F(Rewrites, RecogniseHardActivations) {
  const auto ramp = [&](Value x) { return Activate(Add(x, Number(3)), Kind::kClip, 0, 6); };
  Value x = Image();
  EXPECT_EQ(StepsForImage(Div(Mul(x, ramp(x)), Number(6))), Steps{"hard-swish"});
  x = Mul(Image(), Number(2));
  EXPECT_EQ(StepsForImage(Mul(Div(ramp(x), Number(6)), x)), Steps{"mul hard-swish"});
  x = Image();
  EXPECT_EQ(StepsForImage(Mul(x, Activate(x, Kind::kHardSigmoid, 1.0F / 6, 0.5F))),
            Steps{"hard-swish"});
  EXPECT_EQ(StepsForImage(Mul(ramp(Image()), Number(1.0F / 6))), Steps{"hard-sigmoid"});
  x = Add(Mul(Image(), Number(0.2F)), Number(0.5F));
  EXPECT_EQ(StepsForImage(Activate(x, Kind::kClip, 0, 1)), Steps{"hard-sigmoid"});
  x = Image();
  EXPECT_EQ(StepsForImage(Mul(x, Activate(x, Kind::kHardSigmoid, 0.167F, 0.5F))),
            (Steps{"hard-sigmoid", "mul"}));
}

TEST_F(Rewrites, RecogniseSmoothActivations) {
  const auto gate = [&](Value x, float divisor) {
    return Add(Call(Function::kErf, {Div(x, Number(divisor))}), Number(1));
  };
  Value x = Image();
  EXPECT_EQ(StepsForImage(Mul(Mul(x, gate(x, std::numbers::sqrt2)), Number(0.5F))), Steps{"gelu"});
  x = Image();
  EXPECT_EQ(StepsForImage(Mul(gate(x, std::numbers::sqrt2), Mul(Number(0.5F), x))), Steps{"gelu"});
  x = Image();
  EXPECT_GT(StepsForImage(Mul(Mul(x, gate(x, 1.41F)), Number(0.5F))).size(), 1);
  x = Image();
  const Value sum = Add(x, Mul(Number(0.044715F), Mul(x, Mul(x, x))));
  const Value tanh = Activate(Mul(sum, Number(0.79788456F)), Kind::kTanh);
  EXPECT_EQ(StepsForImage(Mul(Mul(x, Number(0.5F)), Add(Number(1), tanh))), Steps{"gelu-tanh"});
  x = Image();
  EXPECT_EQ(StepsForImage(Mul(x, Activate(Call(Function::kSoftplus, {x}), Kind::kTanh))),
            Steps{"mish"});
  x = Image();
  EXPECT_EQ(StepsForImage(Mul(x, Sigmoid(Mul(x, Number(1.702F))))), (Steps{"mul sigmoid", "mul"}));
}

TEST_F(Rewrites, RecogniseLayerNormalisation) {
  const Value x = Input({3, 5, 8});
  const Value variance = Mean(Call(Function::kPow, {Sub(x, Mean(x, {2})), Number(2)}), {2});
  const Value y = Div(Sub(x, Mean(x, {2})), Call(Function::kSqrt, {Add(variance, Number(0.1F))}));
  EXPECT_EQ(StepsFor({Add(Mul(y, Weights({8})), Weights({8}))}), Steps{"normalize over [2]"});
}

TEST_F(Rewrites, FuseResidualsIntoTheLaterConvolution) {
  Value x = Image();
  EXPECT_EQ(StepsForImage(Add(x, SiluConv(x))), Steps{"conv 1x1 silu add"});
  x = Image();
  const Value deep = Conv(Relu(Conv(x)), {.taps = 3});
  EXPECT_EQ(StepsForImage(Relu(Add(Conv(x), deep))),
            (Steps{"conv 1x1 relu", "conv 1x1", "conv 3x3 add relu"}));
  x = Image();
  EXPECT_EQ(StepsForImage(Relu(Add(x, SiluConv(x)))), (Steps{"conv 1x1 silu add", "relu"}));
}

TEST_F(Rewrites, LookThroughTransposes) {
  const auto layer = [&](Value x) {
    x = Pad(Pad(x, 1, 0, 1), 2, 2, 0);
    return Silu(Add(ToNhwc(Conv(ToNchw(x), {.taps = 3})), Weights({8})));
  };
  const Value x = layer(Input({1, 4, 6, 8}));
  EXPECT_EQ(StepsFor({layer(Add(x, ToNhwc(Conv(ToNchw(x)))))}),
            (Steps{"conv 3x3 silu", "conv 1x1 add", "conv 3x3 silu"}));
}

TEST_F(Rewrites, FoldPaddingThatAPoolCanTake) {
  using enum Pool::Kind;
  const auto pooled = [&](Value x, float fill, Pool::Kind kind, int pad = 0) {
    return StepsForImage(Pool(Pad(x, 2, 1, 1, fill), kind, 3, 1, pad));
  };
  EXPECT_EQ(pooled(Image(), 0, kAverage), Steps{"padded average pool 3x3"});
  EXPECT_EQ(pooled(Image(), -std::numeric_limits<float>::infinity(), kMax), Steps{"max pool 3x3"});
  EXPECT_EQ(pooled(Relu(Image()), 0, kMax), (Steps{"relu", "max pool 3x3"}));
  EXPECT_GT(pooled(Image(), 0, kMax).size(), 1);
  EXPECT_GT(pooled(Image(), 0, kAverage, 1).size(), 1);
}

TEST_F(Rewrites, MakeAPatchEmbeddingAProduct) {
  for (const int64_t side : {16, 19}) {
    const Window window = Window::Make({.in = side, .taps = 8, .stride = 8}).value();
    const Value patches = Apply(convlane::Conv{.windows = {window, window}},
                                {Input({2, 3, side, side}), Weights({8, 3, 8, 8}), Weights({8})});
    EXPECT_EQ(StepsForImage(Relu(patches)), (Steps{"copy", "conv 1x1 relu"}));
  }
}

TEST_F(Rewrites, DropAResizeThatChangesNothing) {
  for (const float weight : {0.0F, 0.5F}) {
    const auto counting = [&](int32_t count) {
      Tensor positions(*TensorType::Make(DType::kInt32, {count}));
      for (int32_t i = 0; i < count; ++i) positions.mutable_values<int32_t>()[i] = i;
      return graph.AddConstant(positions);
    };
    const Value resized = Apply(Interpolate{}, {Conv(Image()), counting(4), Filled({4}, 0),
                                                counting(6), Filled({6}, weight)});
    EXPECT_EQ(StepsForImage(resized).size(), weight == 0 ? 1 : 2);
  }
}

class Shuffles : public CompileTest {
 protected:
  Value Linear(Value x) { return Add(Apply(MatMul{}, {x, Weights({8, 8})}), Weights({8})); }
  Value Normalized(Value x, int64_t axis = 3) {
    const Value standard = Apply(Normalize{.axes = {axis}}, {x, Number(1), Number(0)});
    return Add(Mul(standard, Weights({8})), Weights({8}));
  }
  // Between a [2, 4, 6, 8] map and its 2x3 windows, in either direction.
  Value Swap(Value x, const Dims& split, const Dims& joined) {
    return Reshape(Transpose(Reshape(x, split), {0, 1, 3, 2, 4, 5}), joined);
  }
  Value ToWindows(Value x) { return Swap(x, {2, 2, 2, 2, 3, 8}, {8, 6, 8}); }
  Value FromWindows(Value x) { return Swap(x, {2, 2, 2, 2, 3, 8}, {2, 4, 6, 8}); }
};

TEST_F(Shuffles, OfWindowsComeBeforeTheNormalisationAndTheProduct) {
  for (const bool shifted : {false, true}) {
    const auto shift = [&](Value x) { return shifted ? Roll(Roll(x, 1), 2) : x; };
    const Value x = Input({2, 4, 6, 8});
    const Value mixed = Apply(Softmax{.axis = 1}, {Linear(ToWindows(shift(Normalized(x))))});
    EXPECT_EQ(StepsFor({Add(x, shift(FromWindows(Linear(mixed))))}),
              (Steps{"gather axis 0", "normalize over [2]", "conv 1", "softmax axis 1",
                     "gather axis 0", "conv 1x1 add"}));
  }
}

TEST_F(Shuffles, StayAfterWhatTellsRowsApartOrHasOtherReaders) {
  const auto gathers = [&](const std::vector<Value>& outputs) {
    return std::ranges::count(StepsFor(outputs), "gather axis 0");
  };
  const auto map = [&] { return Input({2, 4, 6, 8}); };
  EXPECT_EQ(gathers({Linear(ToWindows(Normalized(map(), 2)))}), 0);
  EXPECT_EQ(gathers({Linear(ToWindows(Add(Normalized(map()), Weights({6, 8}))))}), 0);
  EXPECT_EQ(gathers({Linear(Roll(Normalized(map()), 3))}), 0);
  const Value shared = Normalized(map());
  EXPECT_EQ(gathers({Linear(ToWindows(shared)), shared}), 0);
}

TEST_F(Rewrites, MakeProductsWithConstantsConvolutions) {
  const auto linear = [&](Value x) {
    return Add(Apply(MatMul{}, {x, Weights({8, 8})}), Weights({8}));
  };
  for (const Dims& shape : {Dims{3, 8}, Dims{2, 3, 8}, Dims{2, 3, 5, 8}}) {
    const Value x = Input(shape);
    const std::string conv = shape.size() == 3 ? "conv 1" : "conv 1x1";
    EXPECT_EQ(StepsFor({Add(linear(Relu(linear(x))), x)}), (Steps{conv + " relu", conv + " add"}));
  }
  EXPECT_EQ(StepsFor({linear(Input({2, 2, 2, 3, 8}))}), Steps{"conv 1x1"});
}

TEST_F(Rewrites, ReadFocusAsOneViewAndFoldItIntoAStem) {
  const auto focus = [&](Value x, bool by_rows) {
    std::vector<Value> parts;
    for (int i = 0; i < 4; ++i) {
      const Value rows = Slice(x, 2, by_rows ? i / 2 : i % 2, 2, 2);
      parts.push_back(Slice(rows, 3, by_rows ? i % 2 : i / 2, 3, 2));
    }
    return Concat(parts);
  };
  for (const bool by_rows : {false, true}) {
    EXPECT_EQ(StepsForImage(focus(Image(3), by_rows)), Steps{"copy"});
    EXPECT_EQ(StepsForImage(Conv(focus(Image(3), by_rows), {.taps = 3})),
              Steps{"conv 6x6 stride 2"});
  }
}

TEST_F(Rewrites, MergeSiblingsOfACspBlockWithNoCopy) {
  const auto block = [&](bool deep_first) {
    const Value x = Image();
    const Value a = SiluConv(x);
    const Value b = SiluConv(x);
    const Value deep = Add(a, SiluConv(a, {.taps = 3}));
    return StepsForImage(Conv(deep_first ? Concat({deep, b}) : Concat({b, deep})));
  };
  EXPECT_EQ(block(true), (Steps{"conv 1x1 silu", "conv 3x3 silu add", "conv 1x1"}));
  EXPECT_EQ(block(false), (Steps{"conv 1x1 silu", "conv 3x3 silu add", "conv 1x1"}));
  rules_.channel_slices = false;
  EXPECT_EQ(std::ranges::count(block(true), "conv 1x1 silu"), 2);
}

TEST_F(Rewrites, LeaveSiblingsWhoseSlicesWouldBeMisaligned) {
  const Value x = Image();
  EXPECT_EQ(StepsForImage(Mul(Conv(x, {.filters = 5}), Conv(x, {.filters = 5}))),
            (Steps{"conv 1x1", "conv 1x1", "mul"}));
}

TEST_F(Layout, SplitsThatAreConcatenatedAgainStayInPlace) {
  for (const int kept : {0, 1, 2}) {
    const Value x = Conv(Image(), {.filters = 16});
    std::vector<Value> parts = {Slice(x, 1, 0, 8), Slice(x, 1, 8, 8)};
    if (kept == 2) parts.push_back(parts[1]);
    Value& changed = parts[kept == 1 ? 0 : parts.size() - 1];
    changed = Conv(changed, {.taps = 3});
    EXPECT_EQ(StepsForImage(Conv(Concat(parts))), (Steps{"conv 1x1", "conv 3x3", "conv 1x1"}));
  }
}

TEST_F(Layout, GrowingConcatenationsShareOneBuffer) {
  std::vector<Value> features = {Conv(Image())};
  for (int i = 0; i < 3; ++i) features.push_back(Conv(Concat(features), {.taps = 3}));
  EXPECT_EQ(StepsForImage(Conv(Concat(features))),
            (Steps{"conv 1x1", "conv 3x3", "conv 3x3", "conv 3x3", "conv 1x1"}));
}

TEST_F(Layout, AReshapeThatMovesElementsIsOneCopyIntoItsPlace) {
  Value x = Image();
  const Value small = Conv(x, {.stride = 2});
  EXPECT_EQ(StepsForImage(Conv(Concat({Upsample(small), Conv(x)}))),
            (Steps{"conv 1x1 stride 2", "copy", "conv 1x1", "conv 1x1"}));
  x = Reshape(Transpose(Reshape(Conv(Image()), {2, 2, 4, 4, 6}), {0, 2, 1, 3, 4}), {2, 8, 4, 6});
  EXPECT_EQ(StepsForImage(Conv(x)), (Steps{"conv 1x1", "copy", "conv 1x1"}));
  x = Transpose(Reshape(Conv(Image()), {2, 2, 2, 2, 4, 6}), {0, 1, 4, 2, 5, 3});
  EXPECT_EQ(StepsFor({Relu(Mul(Reshape(x, {2, 2, 8, 12}), Weights({2, 1, 1})))}),
            (Steps{"conv 1x1 relu", "copy"}));
}

TEST_F(Layout, ASumReadsAnUpsampledImageInPlace) {
  const Value x = Relu(Conv(Image()));
  const Value small = Conv(x, {.stride = 2});
  EXPECT_EQ(StepsForImage(Conv(Relu(Add(x, Upsample(small))))),
            (Steps{"conv 1x1 relu", "conv 1x1 stride 2", "add relu", "conv 1x1"}));
}

TEST_F(Layout, ALayoutAndATypeChangeInOneCopy) {
  const DType half = DType::kFloat16;
  EXPECT_EQ(StepsForImage(Conv(Convert(Input({1, 3, 4, 6}), half))), (Steps{"copy", "conv 1x1"}));
  EXPECT_EQ(StepsForImage(Convert(Upsample(Image(3, DType::kUint8)), half)), Steps{"copy"});
  EXPECT_EQ(StepsForImage(Upsample(Convert(Image(3, DType::kUint8), half))), Steps{"copy"});
  EXPECT_EQ(StepsForImage(Convert(graph::Focus(graph, Image(3)).value(), half)), Steps{"copy"});
  EXPECT_EQ(StepsForImage(Convert(Conv(Image()), half)), Steps{"conv 1x1"});
}

TEST_F(Layout, ArithmeticOnAPlanarInputWritesPaddedPixels) {
  const Value x = Div(Sub(Input({1, 3, 4, 6}), Weights({3, 1, 1})), Number(2));
  EXPECT_EQ(StepsForImage(Conv(x, {.taps = 3})), (Steps{"mul-add", "conv 3x3"}));
  EXPECT_EQ(program_.steps[0].output().view.PixelStride(), 4);
}

TEST_F(Layout, EveryOutputGetsItsOwnBytes) {
  const Value x = Input({2, 3});
  const Value y = Relu(x);
  EXPECT_EQ(StepsFor({x, y, y, Weights({4})}), (Steps{"relu", "copy", "copy", "copy"}));
}

TEST_F(Storage, ADetectionHeadStoresFloatsStraightIntoItsOutput) {
  const Value x = SiluConv(Input({2, 3, 4, 6}));
  std::vector<Value> levels;
  for (const Value level : {x, SiluConv(x, {.taps = 3, .stride = 2})}) {
    const Value y = Concat({Conv(level, {.filters = 4}), Sigmoid(Conv(level, {.filters = 1})),
                            Sigmoid(Conv(level, {.filters = 8}))});
    levels.push_back(Reshape(y, {2, 13, shape(y)[2] * shape(y)[3]}));
  }
  const Steps steps = StepsFor({Transpose(Concat(levels, 2), {0, 2, 1})});
  EXPECT_EQ(std::ranges::count(steps, "copy"), 1);
  EXPECT_EQ(Stores(), "hhhffffff");
}

TEST_F(Storage, PoolsAndGatesBetweenConvolutionsAreHalves) {
  const Value x = Pool(Conv(Image()), Pool::Kind::kMax, 3, 1, 1);
  EXPECT_EQ(StepsForImage(Conv(Mul(x, Sigmoid(Conv(Mean(x, {2, 3})))))).size(), 7);
  EXPECT_EQ(Stores(), "hhhhhhf");
}

TEST_F(Storage, StatisticsAndBoxDecodingAreFloats) {
  const Value x = Conv(Image());
  const Value norm = Call(Function::kSqrt, {Apply(Reduce{Reduction::kSum, {1}}, {Mul(x, x)})});
  StepsForImage(Conv(Div(x, norm)));
  EXPECT_EQ(Stores(), "hhfffhf");
  const Value bins = Apply(Softmax{.axis = 1}, {Conv(Image())});
  StepsForImage(Call(Function::kExp, {Conv(bins, {.filters = 1})}));
  EXPECT_EQ(Stores(), "hffff");
  const Value centres = Add(ToNhwc(Conv(Image(), {.filters = 4})), Weights({4, 6, 4}));
  StepsFor({Apply(MatMul{}, {centres, Weights({4, 4})})});
  EXPECT_EQ(Stores(), "hfff");
}

TEST_F(Storage, IndicesStayIntegers) {
  const Value x = Input({2, 9});
  const Value indices = graph.ApplyAll(TopK{.axis = 1, .k = 3}, {x}).value()[1];
  StepsFor({Apply(Gather{.axis = 1}, {x, indices}), indices});
  EXPECT_EQ(program_.steps[1].input(1).view.dtype, DType::kInt64);
  EXPECT_EQ(Stores(), "ff");
}

TEST_F(Storage, AHalfGraphWidensOnRequestOrWhereHalvesDoNotPay) {
  const auto stores = [&](Precision precision) {
    options_.precision = precision;
    StepsForImage(Conv(Conv(Image(8, DType::kFloat16))));
    return Stores();
  };
  EXPECT_EQ(stores(Precision::kAsIs), "hh");
  EXPECT_EQ(stores(Precision::kFloat32), "ffh");
  rules_ = {};
  EXPECT_EQ(stores(Precision::kFloat16), "ffh");
}

}  // namespace
}  // namespace convlane::test
