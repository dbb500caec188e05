#include "kernels/ops/op.h"

#include <gtest/gtest.h>

#include <set>

#include "kernels/ops/program.h"

namespace convlane {
namespace {

using enum DType;

TensorType Type(DType dtype, Dims shape) {
  return TensorType::Make(dtype, std::move(shape)).value();
}

template <class T>
testing::AssertionResult Refuses(const absl::StatusOr<T>& result, std::string_view words) {
  if (absl::IsInvalidArgument(result.status()) &&
      result.status().message().find(words) != std::string_view::npos) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << result.status();
}

// The first result's type, or the refusal.
std::string Gives(const Op& op, const std::vector<TensorType>& inputs,
                  std::optional<DType> result = std::nullopt) {
  const auto types = ResultTypes(op, inputs, result);
  return types.ok() ? ToString(types->front()) : std::string(types.status().message());
}

Windows Square(const Window::Spec& spec) { return Windows(2, Window::Make(spec).value()); }

TEST(TensorTypeTest, RefusesWhatCannotBeIndexed) {
  EXPECT_TRUE(Refuses(TensorType::Make(kUint8, {2, -1}), "negative"));
  EXPECT_TRUE(Refuses(TensorType::Make(kUint8, {1 << 16, 1 << 15}), "more than 2147483647"));
  EXPECT_TRUE(Refuses(TensorType::Make(kUint8, {0, INT64_MAX, INT64_MAX}), "more than"));
  EXPECT_TRUE(Refuses(TensorType::Make(kUint8, Dims(9, 1)), "9 axes"));
}

TEST(WindowTest, CountsThePositionsThatFit) {
  for (int in = 1; in <= 9; ++in) {
    for (int code = 0; code < 3 * 3 * 2 * 3 * 3; ++code) {
      const Window::Spec spec = {
          in, 1 + code % 3, 1 + code / 3 % 3, 1 + code / 9 % 2, code / 18 % 3, code / 54 % 3};
      int fits = 0;
      while (fits * spec.stride + (spec.taps - 1) * spec.dilation <
             in + spec.pad_before + spec.pad_after) {
        ++fits;
      }
      const absl::StatusOr<Window> window = Window::Make(spec);
      EXPECT_EQ(window.ok() ? window->out() : 0, fits) << in << " " << code;
    }
  }
}

TEST(WindowTest, SamePadsPutTheOddOneAtTheirEnd) {
  const Window upper =
      *Window::Make({.in = 8, .taps = 3, .stride = 2, .auto_pad = AutoPad::kSameUpper});
  EXPECT_EQ(std::tuple(upper.pad_before(), upper.pad_after(), upper.out()), std::tuple(0, 1, 4));
  const Window lower =
      *Window::Make({.in = 7, .taps = 2, .dilation = 3, .auto_pad = AutoPad::kSameLower});
  EXPECT_EQ(std::tuple(lower.pad_before(), lower.pad_after(), lower.out()), std::tuple(2, 1, 7));
  const Window sparse = *Window::Make({.in = 8, .stride = 3, .auto_pad = AutoPad::kSameUpper});
  EXPECT_EQ(std::tuple(sparse.pad_after(), sparse.out(), sparse.overhang()), std::tuple(0, 3, -1));
}

TEST(WindowTest, CeilModeAddsAWindowOnlyIfItStartsInTheInput) {
  const Window partial = *Window::Make({.in = 4, .taps = 3, .stride = 2, .ceil_mode = true});
  EXPECT_EQ(std::tuple(partial.out(), partial.overhang()), std::tuple(2, 1));
  EXPECT_EQ(Window::Make({.in = 2, .stride = 2, .ceil_mode = true})->out(), 1);
}

TEST(WindowTest, RefusalsNameTheField) {
  EXPECT_TRUE(Refuses(Window::Make({.in = 4, .stride = 0}), "stride is 0; it must be at least 1"));
  EXPECT_TRUE(Refuses(Window::Make({.in = 4, .pad_after = -1}), "the pad after is -1"));
  EXPECT_TRUE(Refuses(Window::Make({.in = 4, .dilation = INT64_MAX}), "at most 2147483647"));
  EXPECT_TRUE(Refuses(Window::Make({.in = 4, .taps = 3, .dilation = 2}), "the output is empty"));
  EXPECT_TRUE(Refuses(Window::Make({.in = 4, .pad_before = 1, .auto_pad = AutoPad::kValid}),
                      "with auto_pad"));
  EXPECT_TRUE(Refuses(Window::Make({.in = 4, .pad_before = INT32_MAX}), "the padded input size"));
  EXPECT_TRUE(Refuses(
      Window::Make(
          {.in = 4, .taps = INT32_MAX, .dilation = INT32_MAX, .auto_pad = AutoPad::kSameUpper}),
      "the padded input size"));
}

class ConvTypesTest : public testing::Test {
 protected:
  Conv conv_ = {.windows = Square({.in = 9, .taps = 3, .stride = 2}), .groups = 2};
  std::vector<TensorType> inputs_ = {Type(kFloat16, {2, 6, 9, 9}), Type(kFloat32, {8, 3, 3, 3}),
                                     Type(kFloat32, {8})};
};

TEST_F(ConvTypesTest, GivesTheWidestTypeButForWeights) {
  EXPECT_EQ(Gives(conv_, inputs_), "FP16 [2, 8, 4, 4]");
  EXPECT_EQ(Gives(conv_, inputs_, kFloat32), "FP32 [2, 8, 4, 4]");
  EXPECT_EQ(Gives(conv_, inputs_, kUint8),
            "the type of the result is UINT8; it must be FP32 or FP16");
  conv_.residual = Conv::Residual::kAfterActivation;
  EXPECT_EQ(Gives(conv_, inputs_), "the operation has 3 inputs; it takes 4");
  inputs_.push_back(Type(kFloat32, {2, 8, 4, 4}));
  EXPECT_EQ(Gives(conv_, inputs_), "FP32 [2, 8, 4, 4]");
}

TEST_F(ConvTypesTest, ChannelsMustFitTheGroups) {
  conv_.groups = 1;
  EXPECT_EQ(Gives(conv_, inputs_),
            "the input has 6 channels; the weights [8, 3, 3, 3] with groups 1 take 3");
  conv_.groups = 3;
  EXPECT_EQ(Gives(conv_, inputs_), "groups is 3; it must divide the weights' 8 output channels");
  conv_.groups = INT64_MAX;
  EXPECT_TRUE(Refuses(ResultTypes(conv_, inputs_), "it must divide the input's 6 channels"));
  conv_.groups = 0;
  EXPECT_EQ(Gives(conv_, inputs_), "groups is 0; it must be at least 1");
}

TEST_F(ConvTypesTest, ShapesMustFitTheWindows) {
  inputs_[Conv::kBias] = Type(kFloat32, {7});
  EXPECT_EQ(Gives(conv_, inputs_), "the shape of the bias is [7]; it must be [8]");
  inputs_[Conv::kWeights] = Type(kFloat32, {8, 3, 3, 2});
  EXPECT_EQ(Gives(conv_, inputs_),
            "the shape of the weights is [8, 3, 3, 2]; it must be [8, 3, 3, 3]");
  inputs_[Conv::kX] = Type(kFloat16, {0, 6, 9, 9});
  EXPECT_TRUE(Refuses(ResultTypes(conv_, inputs_), "every size must be at least 1"));
}

TEST_F(ConvTypesTest, HugeResultsAreRefusedAndTheirCountSaturates) {
  EXPECT_EQ(OperationCount(conv_, inputs_), 2 * (2 * 8 * 4 * 4) * 27);
  conv_.windows = Square({.in = 9, .taps = 3, .pad_before = 2'000'000'000});
  EXPECT_TRUE(Refuses(ResultTypes(conv_, inputs_), "the result is too large"));
  EXPECT_EQ(OperationCount(conv_, inputs_), INT64_MAX);
}

TEST(ResultTypesTest, FiltersAndPools) {
  const TensorType image = Type(kUint8, {1, 3, 8, 8});
  EXPECT_EQ(Gives(Filter{}, {image, Type(kFloat32, {3, 63, 1})}), "FP32 [1, 3, 8, 8]");
  EXPECT_EQ(Gives(Filter{}, {image, Type(kFloat32, {1, 64, 1})}),
            "the taps are 64x1; the limit is 63 on each axis");
  EXPECT_TRUE(Gives(Filter{}, {image, Type(kFloat32, {2, 3, 3})}).starts_with("there are 2 sets"));
  const Windows windows = Square({.in = 8, .taps = 2, .stride = 2});
  EXPECT_EQ(Gives(Pool{Pool::Kind::kMin, windows}, {image}), "UINT8 [1, 3, 4, 4]");
  EXPECT_EQ(Gives(Pool{Pool::Kind::kAverage, windows}, {image}),
            "the type of the input is UINT8; it must be FP32 or FP16");
}

TEST(ResultTypesTest, Elementwise) {
  const TensorType half = Type(kFloat16, {4});
  const TensorType whole = Type(kInt64, {4});
  EXPECT_EQ(Gives(Elementwise{Function::kAdd}, {half, Type(kFloat32, {4})}), "FP32 [4]");
  EXPECT_EQ(Gives(Elementwise{Function::kLess}, {whole, whole}), "BOOL [4]");
  EXPECT_EQ(Gives(Elementwise{Function::kWhere}, {Type(kBool, {4}), whole, whole}), "INT64 [4]");
  EXPECT_EQ(Gives(Elementwise{Function::kAdd}, {half, whole}),
            "the inputs are FP16 and INT64; they must be of one type");
  EXPECT_EQ(Gives(Elementwise{Function::kAdd}, {half, Type(kFloat16, {1})}),
            "the shape of input 1 is [1]; it must be [4]");
  EXPECT_TRUE(Refuses(ResultTypes(Elementwise{Function::kExp}, {&whole, 1}), "FP32 or FP16"));
  EXPECT_TRUE(Refuses(ResultTypes(Elementwise{Function::kNot}, {&half, 1}), "must be BOOL"));
}

TEST(ResultTypesTest, AlongAxes) {
  const TensorType x = Type(kFloat16, {2, 5, 7});
  EXPECT_EQ(Gives(MatMul{}, {x, Type(kFloat16, {2, 7, 3})}), "FP16 [2, 5, 3]");
  EXPECT_EQ(Gives(MatMul{}, {x, Type(kFloat16, {1, 6, 3})}),
            "the shape of the second matrix is [1, 6, 3]; it must be [2, 7, 3]");
  EXPECT_EQ(Gives(Reduce{Reduction::kMean, {0, 2}}, {x}), "FP16 [1, 5, 1]");
  EXPECT_EQ(Gives(Reduce{Reduction::kArgMax, {1}}, {x}), "INT64 [2, 1, 7]");
  EXPECT_EQ(Gives(Reduce{Reduction::kSum, {1, 1}}, {x}),
            "axes are [1, 1]; they must rise, with none repeated");
  EXPECT_EQ(Gives(Softmax{3}, {x}), "axis is 3; the input [2, 5, 7] has 3 axes");
  EXPECT_EQ(Gives(Gather{1}, {x, Type(kInt32, {2, 9, 7})}), "FP16 [2, 9, 7]");
  EXPECT_EQ(Gives(TopK{1, 6}, {x}), "k is 6; it must be from 1 to the axis's size, 5");
  EXPECT_EQ(ResultTypes(TopK{1, 2}, {&x, 1})->back(), Type(kInt64, {2, 2, 7}));
}

TEST(OpTest, DescribesItself) {
  const Activation silu = {Activation::Kind::kSilu};
  EXPECT_EQ(ToString(Conv{Square({.in = 9, .taps = 3, .stride = 2}), 1, silu}),
            "conv 3x3 stride 2 silu");
  EXPECT_EQ(ToString(Elementwise{Function::kMulAdd, silu}), "mul-add silu");
  EXPECT_EQ(ToString(Reduce{Reduction::kArgMin, {1}}), "argmin over [1]");
}

TEST(OpTest, KeysDifferWheneverOperationsDo) {
  const Windows windows = Square({.in = 9, .taps = 3});
  const std::vector<Op> ops = {Conv{windows},
                               Conv{windows, 3},
                               Conv{Square({.in = 9, .taps = 3, .pad_after = 1})},
                               Conv{windows, 1, {Activation::Kind::kLeakyRelu, 0.1F}},
                               Conv{windows, 1, {Activation::Kind::kLeakyRelu, 0.2F}},
                               Pool{Pool::Kind::kMax, windows},
                               MatMul{},
                               Interpolate{},
                               Copy{},
                               Filter{},
                               Reduce{Reduction::kSum, {0}},
                               Reduce{Reduction::kSum, {0, 1}},
                               Normalize{{1}, 1e-5F},
                               Normalize{{1}, 1e-6F}};
  std::set<std::string> keys;
  for (const Op& op : ops) {
    std::string key;
    AppendKey(op, key);
    keys.insert(key);
  }
  EXPECT_EQ(keys.size(), ops.size());
}

TEST(StepTest, RefusesOutputsThatDoNotFit) {
  const View whole = View::ChannelsLast(Type(kFloat32, {1, 8, 4, 4}));
  const Operand low = {0, whole.Sliced(1, 0, 4)};
  EXPECT_TRUE(Step::Make(Copy{}, {low}, {{0, whole.Sliced(1, 4, 4)}}).ok());
  EXPECT_TRUE(Refuses(Step::Make(Copy{}, {low}, {{0, whole.Sliced(1, 3, 4)}}), "overlaps"));
  EXPECT_TRUE(Refuses(Step::Make(Copy{}, {low}, {{1, whole}}), "it must be FP32 [1, 4, 4, 4]"));
  EXPECT_TRUE(Refuses(Step::Make(Copy{}, {low}, {{1, whole.Sliced(1, 3, 4, -1)}}), "strides"));
  EXPECT_TRUE(Refuses(Step::Make(TopK{1, 4}, {low}, {{1, low.view}}), "gives 2"));
}

TEST(ProgramTest, KeyIgnoresOnlyValuesAndNames) {
  const auto key = [](float value, const std::string& name, DType result) {
    Program program;
    const Operand constant = program.AddConstant(Tensor::Floats({1}, {&value, 1}));
    const Operand output = program.AddBuffer(Buffer::Role::kOutput, View::Dense(Type(result, {1})));
    program.steps.push_back(Step::Make(Copy{}, {constant}, {output}, name).value());
    program.outputs.push_back({name, output});
    return KeyOf(program);
  };
  EXPECT_EQ(key(1, "a", kInt32), key(2, "b", kInt32));
  EXPECT_NE(key(1, "a", kInt32), key(1, "a", kFloat32));
}

}  // namespace
}  // namespace convlane
