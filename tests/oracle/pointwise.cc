// The operations that make each output from one element of each input.
#include <algorithm>
#include <numbers>

#include "tests/oracle/evaluation.h"

namespace convlane::oracle {
namespace {

// A library's FP32 exponentials and the like are good to a few roundings.
constexpr double kFunctionError = 16 * kFloatRounding;

double Sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

double ActivatedValue(double x, const Activation& activation) {
  using enum Activation::Kind;
  const double alpha = activation.alpha;
  const double beta = activation.beta;
  // clang-format off
  switch (activation.kind) {
    case kNone:        return x;
    case kRelu:        return std::max(x, 0.0);
    case kClip:        return std::min(std::max(x, alpha), beta);
    case kLeakyRelu:   return x >= 0 ? x : alpha * x;
    case kSigmoid:     return Sigmoid(x);
    case kSilu:        return x * Sigmoid(x);
    case kHardSigmoid: return std::clamp(alpha * x + beta, 0.0, 1.0);
    case kHardSwish:   return x * std::clamp(x + 3, 0.0, 6.0) / 6;
    case kGelu:        return x * std::erfc(-x / std::numbers::sqrt2) / 2;
    case kTanh:        return std::tanh(x);
    case kGeluTanh:    break;
  }
  // clang-format on
  return x * Sigmoid(std::sqrt(8 / std::numbers::pi) * (x + 0.044715 * x * x * x));
}

double RealFunction(Function function, double a, double b, double c) {
  using enum Function;
  const bool either_is_nan = std::isnan(a) || std::isnan(b);
  // clang-format off
  switch (function) {
    case kIdentity:    return a;
    case kAbs:         return std::abs(a);
    case kNeg:         return -a;
    case kSign:        return a == 0 ? 0 : a / std::abs(a);
    case kFloor:       return std::floor(a);
    case kCeil:        return std::ceil(a);
    case kRound:       return std::nearbyint(a);
    case kSqrt:        return std::sqrt(a);
    case kReciprocal:  return 1 / a;
    case kExp:         return std::exp(a);
    case kLog:         return std::log(a);
    case kErf:         return std::erf(a);
    case kSin:         return std::sin(a);
    case kCos:         return std::cos(a);
    case kSoftplus:    return std::log1p(std::exp(a));
    case kMish:        return a * std::tanh(std::log1p(std::exp(a)));
    case kNot:         return 1 - a;
    case kAdd:         return a + b;
    case kSub:         return a - b;
    case kMul:         return a * b;
    case kDiv:         return a / b;
    case kMod:         return a - b * std::floor(a / b);
    case kFmod:        return a - b * std::trunc(a / b);
    case kPow:         return std::pow(a, b);
    case kMax:         return either_is_nan ? a + b : std::max(a, b);
    case kMin:         return either_is_nan ? a + b : std::min(a, b);
    case kPrelu:       return a >= 0 ? a : a * b;
    case kElu:         return a >= 0 ? a : b * std::expm1(a);
    case kAnd:         return a * b;
    case kOr:          return std::max(a, b);
    case kXor:         return std::abs(a - b);
    case kEqual:       return a == b ? 1 : 0;
    case kLess:        return a < b ? 1 : 0;
    case kLessOrEqual: return a <= b ? 1 : 0;
    case kWhere:       return a != 0 ? b : c;
    case kMulAdd:      break;
  }
  // clang-format on
  return a * b + c;
}

double IntegerFunction(Function function, double a, double b, double c, DType dtype) {
  const double real = RealFunction(function, a, b, c);
  return std::isfinite(real) ? Wrapped(static_cast<int64_t>(real), dtype) : 0;
}

}  // namespace

double Wrapped(int64_t value, DType dtype) {
  return VisitDType(dtype, [&]<class T>(T) { return static_cast<double>(static_cast<T>(value)); });
}

Estimate Activated(Estimate x, const Activation& activation) {
  using enum Activation::Kind;
  if (activation.kind == kNone) return x;
  const double value = ActivatedValue(x.value, activation);
  if (activation.kind == kRelu || activation.kind == kClip) return {value, x.tolerance};
  const double steepest = activation.kind == kHardSwish ? 1.5 : 1.13;
  return {value, steepest * x.tolerance + kFunctionError * (std::abs(value) + std::abs(x.value))};
}

void Evaluate(const Copy& copy, Evaluation& step) {
  const View& output = step.output();
  const bool truncates = copy.rounding == Copy::Rounding::kTowardZero && !IsFloat(output.dtype) &&
                         output.dtype != DType::kBool;
  ForEachIndex(output.shape, step.Every(output.shape), [&](const Index& index) {
    const Estimate x = step.inputs[0].At(index);
    step.Emit(index, {truncates ? std::trunc(x.value) : x.value, x.tolerance});
  });
}

void Evaluate(const Elementwise& op, Evaluation& step) {
  const View& output = step.output();
  ForEachIndex(output.shape, step.Every(output.shape), [&](const Index& index) {
    std::array<double, 3> x{};
    double carried = 0;  // Right for sums, which is all that tests apply to inexact values.
    for (size_t i = 0; i < step.inputs.size(); ++i) {
      const Estimate input = step.inputs[i].At(index);
      x[i] = input.value;
      carried += input.tolerance;
    }
    if (!IsFloat(output.dtype)) {
      step.Emit(index, {IntegerFunction(op.function, x[0], x[1], x[2], output.dtype)});
      return;
    }
    const double value = RealFunction(op.function, x[0], x[1], x[2]);
    const double product = op.function == Function::kMulAdd ? std::abs(x[0] * x[1]) : 0;
    // Like an activation, Mish is its input times a share, and it is the share that is accurate.
    const double scale = op.function == Function::kMish ? x[0] : value;
    const double error = kFunctionError * std::abs(scale) + kFloatRounding * product;
    step.Emit(index, Activated({value, carried + error}, op.activation));
  });
}

void Evaluate(const Gather& gather, Evaluation& step) {
  const int64_t size = step.inputs[0].view.shape[gather.axis];
  ForEachIndex(step.output().shape, step.Every(step.output().shape), [&](const Index& index) {
    const auto given = static_cast<int64_t>(step.inputs[1].At(index).value);
    Index from = index;
    from[gather.axis] = std::clamp<int64_t>(given < 0 ? given + size : given, 0, size - 1);
    step.Emit(index, step.inputs[0].At(from));
  });
}

}  // namespace convlane::oracle
