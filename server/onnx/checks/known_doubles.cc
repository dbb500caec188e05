#include "server/onnx/checks/known_doubles.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>

namespace convlane::onnx {
namespace {

constexpr int kMostPlaces = 16;

template <class To>
Tensor Mapped(const Tensor& bits, DType dtype, auto function) {
  Tensor result(bits.type().WithDType(dtype));
  std::ranges::transform(bits.values<int64_t>(), result.mutable_values<To>().begin(),
                         [&](int64_t each) { return function(std::bit_cast<double>(each)); });
  return result;
}

}  // namespace

std::vector<double> DoublesIn(const Tensor& bits) {
  std::vector<double> values;
  for (const int64_t each : bits.values<int64_t>()) values.push_back(std::bit_cast<double>(each));
  return values;
}

Tensor BitsOf(const Dims& shape, std::span<const double> values) {
  std::vector<int64_t> bits;
  for (const double each : values) bits.push_back(std::bit_cast<int64_t>(each));
  return Tensor::Ints(shape, bits);
}

Tensor Widened(const Tensor& numbers) {
  return VisitDType(numbers.dtype(), [&]<class T>(T) {
    const std::span<const T> values = numbers.values<T>();
    return BitsOf(numbers.shape(), std::vector<double>(values.begin(), values.end()));
  });
}

Tensor Narrowed(const Tensor& bits) {
  return Mapped<float>(bits, DType::kFloat32, [](double x) { return static_cast<float>(x); });
}

Tensor Truncated(const Tensor& bits) {
  return Mapped<int64_t>(bits, DType::kInt64, [](double x) -> int64_t {
    if (std::isnan(x)) return 0;
    return x >= 0x1p63 ? INT64_MAX : static_cast<int64_t>(std::max(x, -0x1p63));
  });
}

std::optional<int> BinaryPlaces(const Tensor& bits) {
  int places = 0;
  for (const double x : DoublesIn(bits)) {
    if (!std::isfinite(x) || std::abs(x) >= 0x1p63) return std::nullopt;
    while (std::ldexp(x, places) != std::trunc(std::ldexp(x, places))) {
      if (++places > kMostPlaces) return std::nullopt;
    }
  }
  return places;
}

DoubleFunction FunctionOnDoubles(std::string_view op) {
  static const std::map<std::string_view, DoubleFunction> kFunctions = {
      {"Abs", [](double a, double) { return std::abs(a); }},
      {"Add", [](double a, double b) { return a + b; }},
      {"Ceil", [](double a, double) { return std::ceil(a); }},
      {"Cos", [](double a, double) { return std::cos(a); }},
      {"Div", [](double a, double b) { return a / b; }},
      {"Equal", [](double a, double b) -> double { return a == b; }},
      {"Exp", [](double a, double) { return std::exp(a); }},
      {"Floor", [](double a, double) { return std::floor(a); }},
      {"Greater", [](double a, double b) -> double { return a > b; }},
      {"GreaterOrEqual", [](double a, double b) -> double { return a >= b; }},
      {"Less", [](double a, double b) -> double { return a < b; }},
      {"LessOrEqual", [](double a, double b) -> double { return a <= b; }},
      {"Log", [](double a, double) { return std::log(a); }},
      {"Max", [](double a, double b) { return a > b || std::isnan(a) ? a : b; }},
      {"Min", [](double a, double b) { return a < b || std::isnan(a) ? a : b; }},
      {"Mod", [](double a, double b) { return std::fmod(a, b); }},
      {"Mul", [](double a, double b) { return a * b; }},
      {"Neg", [](double a, double) { return -a; }},
      {"Pow", [](double a, double b) { return std::pow(a, b); }},
      {"Reciprocal", [](double a, double) { return 1 / a; }},
      {"Round", [](double a, double) { return std::rint(a); }},
      {"Sin", [](double a, double) { return std::sin(a); }},
      {"Sqrt", [](double a, double) { return std::sqrt(a); }},
      {"Sub", [](double a, double b) { return a - b; }},

  };
  static const std::map<std::string_view, std::string_view> kSteps = {
      {"ReduceMax", "Max"}, {"ReduceMin", "Min"}, {"ReduceProd", "Mul"}, {"ReduceSum", "Add"}};
  const auto found = kFunctions.find(kSteps.contains(op) ? kSteps.at(op) : op);
  return found == kFunctions.end() ? nullptr : found->second;
}

Tensor Evaluated(DoubleFunction function, std::span<const Tensor> inputs) {
  std::vector<double> values = DoublesIn(inputs[0]);
  if (inputs.size() == 1) {
    for (double& each : values) each = function(each, each);
  }
  for (const Tensor& next : inputs.subspan(1)) {
    std::ranges::transform(values, DoublesIn(next), values.begin(), function);
  }
  return BitsOf(inputs[0].shape(), values);
}

}  // namespace convlane::onnx
