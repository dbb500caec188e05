// Copies, element-wise functions and gathers.
#include <limits>
#include <numeric>

#include "tests/tester/fixture.h"
#include "tests/tester/names.h"

namespace convlane::test {
namespace {

// A new input of `shape` with its axes in a random order, some of them sliced or reversed.
Operand ScrambledInput(Case& test, DType dtype, const Dims& shape, Random& random) {
  Dims order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  for (int i = 1; i < std::ssize(order); ++i) std::swap(order[i], order[random.Int(0, i)]);
  Dims stored(shape.size());
  for (size_t i = 0; i < shape.size(); ++i) stored[order[i]] = shape[i] * random.Pick({1, 1, 1, 2});
  Operand x = test.Input(dtype, stored, kDense).last();
  x.view = x.view.Transposed(order);
  for (int axis = 0; axis < x.view.rank(); ++axis) {
    const int64_t size = x.view.shape[axis];
    x.view = random.OneIn(5) ? x.view.Sliced(axis, size - 1, shape[axis], -1)
                             : x.view.Sliced(axis, 0, shape[axis], size / shape[axis]);
  }
  return x;
}

Dims RandomShape(Random& random) {
  Dims shape(random.Int(1, 5));
  for (int64_t& size : shape) size = random.Int(1, 5);
  shape[random.Int(0, std::ssize(shape) - 1)] = random.Pick({8, 33, 64, 100});
  return shape;
}

CONVLANE_BACKEND_SUITE(CopyTest, Backends());

TEST_P(CopyTest, EveryPairOfTypes) {
  for (const DType from : kAllTypes) {
    for (const DType to : kAllTypes) {
      const Values values = IsFloat(from) ? Values{.low = -300, .high = 300} : Values{};
      ExpectMatch(Case().Input(from, {2, 3, 7, 11}, {}, values).Then(Copy{}, {}, {to}));
    }
  }
}

TEST_P(CopyTest, RoundsAndSaturates) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
  constexpr std::array kValues = {0.5F,      1.5F,       2.5F,     -0.5F, -1.5F, -2.7F,
                                  254.5F,    255.5F,     65535.5F, 3e9F,  -3e9F, 1e30F,
                                  kInfinity, -kInfinity, kNan,     1e-7F};
  for (const DType to : kAllTypes) {
    for (const auto rounding : {Copy::Rounding::kNearestEven, Copy::Rounding::kTowardZero}) {
      ExpectMatch(
          Case().Input(Tensor::Floats({kValues.size()}, kValues)).Then(Copy{rounding}, {}, {to}));
    }
  }
}

TEST_P(CopyTest, BetweenChannelsFirstAndLast) {
  for (const int channels : {1, 3, 16, 85}) {
    const Dims shape = {2, channels, 33, 40};
    ExpectMatch(
        Case().Input(kFp32, shape, kDense).Then(Copy{}, {}, {kFp16, {.channel_multiple = 8}}));
    ExpectMatch(Case().Input(kFp16, shape).Then(Copy{}, {}, {kFp32, kDense}));
    ExpectMatch(Case().Input(DType::kUint8, shape).Then(Copy{}, {}, {.layout = kDense}));
  }
}

TEST_P(CopyTest, UpsamplesThroughABroadcast) {
  for (const DType dtype : kPixelTypes) {
    for (const int channels : {3, 32}) {
      Case test;
      Operand x = test.Input(dtype, {2, 18, 1, 44, 1, channels}, kDense).last();
      x.view = x.view.BroadcastTo({2, 18, 2, 44, 2, channels});
      ExpectMatch(test.From(x).Then(Copy{}, {}, {.layout = kDense}));
    }
  }
}

TEST_P(CopyTest, FocusesThroughATranspose) {
  for (const DType dtype : kPixelTypes) {
    Case test;
    Operand x = test.Input(dtype, {2, 18, 2, 44, 2, 3}, kDense).last();
    x.view = x.view.Transposed(Dims{0, 1, 3, 4, 2, 5});
    ExpectMatch(test.From(x).Then(Copy{}, {}, {.layout = kDense}));
  }
}

TEST_P(CopyTest, NoAxesAndMostAxes) {
  ExpectMatch(Case().Input(kFp32, {}).Then(Copy{}, {}, {kFp16}));
  Case test;
  Random random(1);
  const Operand x = ScrambledInput(test, kFp16, {2, 3, 2, 3, 2, 3, 2, 3}, random);
  ExpectMatch(test.From(x).Then(Copy{}));
}

TEST_P(CopyTest, RandomViews) {
  for (int seed = 0; seed < 80; ++seed) {
    Random random(seed);
    Case test(seed);
    const DType dtype = random.Pick(kAllTypes);
    test.From(ScrambledInput(test, dtype, RandomShape(random), random));
    const Layout layout = {.dense = random.OneIn(2), .channels_before = random.Pick({0, 0, 1, 8})};
    ExpectMatch(test.Then(Copy{}, {}, {random.OneIn(2) ? dtype : random.Pick(kAllTypes), layout}));
  }
}

CONVLANE_BACKEND_SUITE(ElementwiseTest, Backends());

// Nothing if `function` does not take `dtype`.
std::optional<Case> Applied(Function function, DType dtype, const Values& values) {
  Case test;
  std::vector<Operand> inputs;
  std::vector<TensorType> types;
  for (int i = 0; i < InputCount(function); ++i) {
    const bool is_condition = function == Function::kWhere && i == 0;
    test.Input(is_condition ? DType::kBool : dtype, {3, 211}, {}, is_condition ? Values{} : values);
    inputs.push_back(test.last());
    types.push_back(test.last().view.type());
  }
  if (!ResultTypes(Elementwise{function}, types).ok()) return std::nullopt;
  return test.From(inputs[0]).Then(Elementwise{function}, {inputs.begin() + 1, inputs.end()});
}

std::vector<Function> Functions() {
  std::vector<Function> functions;
  for (int i = 0; i <= static_cast<int>(Function::kMulAdd); ++i) {
    functions.push_back(static_cast<Function>(i));
  }
  return functions;
}

TEST_P(ElementwiseTest, EveryFunctionOfFloats) {
  for (const Function function : Functions()) {
    for (const DType dtype : kFloats) {
      if (auto test = Applied(function, dtype, {.low = -4, .high = 4})) ExpectMatch(*test);
    }
  }
}

TEST_P(ElementwiseTest, EveryFunctionOfIntegers) {
  for (const Function function : Functions()) {
    for (const DType dtype : {DType::kUint8, DType::kInt8, DType::kInt32, DType::kInt64}) {
      const Values values = {.low = dtype == DType::kUint8 ? 0.0F : -9.0F, .high = 9};
      if (auto test = Applied(function, dtype, values)) ExpectMatch(*test);
    }
  }
}

TEST_P(ElementwiseTest, Logic) {
  using enum Function;
  for (const Function function : {kNot, kAnd, kOr, kXor, kEqual, kWhere}) {
    ExpectMatch(Applied(function, DType::kBool, {}).value());
  }
}

TEST_P(ElementwiseTest, NanAndEqualsInComparisons) {
  using enum Function;
  for (const Function function : {kMax, kMin, kEqual, kLess, kLessOrEqual}) {
    ExpectMatch(Applied(function, kFp32, {.whole = true, .nan_share = 0.2F}).value());
  }
}

TEST_P(ElementwiseTest, EveryActivation) {
  for (const Activation& activation : kActivations) {
    for (const DType dtype : kFloats) {
      ExpectMatch(Case()
                      .Input(dtype, {2, 16, 5, 9}, {}, {.low = -12, .high = 12, .nan_share = 0.01F})
                      .Then(Elementwise{.activation = activation}));
    }
  }
}

TEST_P(ElementwiseTest, BroadcastsAndSlices) {
  const Dims shape = {2, 48, 9, 11};
  for (const Dims& small : {Dims{2, 48, 1, 1}, Dims{1, 1, 9, 11}, Dims{1}, shape}) {
    for (const DType dtype : kFloats) {
      Case test;
      Operand factor = test.Input(dtype, small).last();
      factor.view = factor.view.BroadcastTo(shape);
      test.Input(kFp16, shape, {.channels_before = 16});
      ExpectMatch(
          test.Then(Elementwise{Function::kMul, kRelu}, {factor}, {kFp16, {.channels_after = 8}}));
    }
  }
}

TEST_P(ElementwiseTest, RandomViews) {
  for (int seed = 0; seed < 30; ++seed) {
    Random random(seed);
    Case test(seed);
    const Dims shape = RandomShape(random);
    const auto input = [&] { return ScrambledInput(test, random.Pick(kFloats), shape, random); };
    const std::vector<Operand> others = {input(), input()};
    ExpectMatch(
        test.From(input()).Then(Elementwise{Function::kMulAdd}, others, {random.Pick(kFloats)}));
  }
}

CONVLANE_BACKEND_SUITE(GatherTest, Backends());

TEST_P(GatherTest, RandomViewsAndIndicesOutOfRange) {
  for (int seed = 0; seed < 30; ++seed) {
    Random random(seed);
    Case test(seed);
    Dims shape = RandomShape(random);
    const Operand x = ScrambledInput(test, random.Pick(kAllTypes), shape, random);
    const auto axis = static_cast<int>(random.Int(0, std::ssize(shape) - 1));
    const auto reach = static_cast<float>(shape[axis] + 2);
    shape[axis] = random.Int(1, 9);
    const Operand indices = test.Input(random.OneIn(2) ? DType::kInt32 : DType::kInt64, shape, {},
                                       {.low = -reach, .high = reach})
                                .last();
    ExpectMatch(test.From(x).Then(Gather{axis}, {indices}));
  }
}

}  // namespace
}  // namespace convlane::test
