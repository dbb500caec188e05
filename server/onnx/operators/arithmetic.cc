// Element-wise operators: arithmetic, comparisons, activations and casts.
#include <algorithm>
#include <cmath>
#include <limits>

#include "server/onnx/operator.h"

namespace convlane::onnx {
namespace {

using enum Function;
using Kind = Activation::Kind;

constexpr float kInfinity = std::numeric_limits<float>::infinity();

template <Function kFunction>
Result Plain(Call& call) {
  return call.Map(kFunction, call.inputs());
}

template <Function kFunction>
Result Swapped(Call& call) {
  return call.Map(kFunction, {call.input(1), call.input(0)});
}

template <Function kFunction>
Result Folded(Call& call) {
  const std::vector<Result> inputs = call.inputs();
  Result total = inputs[0];
  for (size_t i = 1; i < inputs.size(); ++i) total = call.Map(kFunction, {total, inputs[i]});
  return total;
}

template <Kind kKind>
Result Activated(Call& call) {
  return call.Activate(call.input(), {kKind});
}

Result Mean(Call& call) {
  return call.Map(kDiv, {Folded<kAdd>(call), call.Scalar(call.input_count())});
}

Result Divided(Call& call, Function function) {
  ASSIGN_OR_RETURN(const Value result, call.Map(function, call.inputs()));
  if (call.elements(result) > 0) {
    RETURN_IF_ERROR(call.guards().RequireDivisor(call.input(1)));
  }
  return result;
}

Result Div(Call& call) { return Divided(call, kDiv); }
Result Mod(Call& call) { return Divided(call, call.Int("fmod") != 0 ? kFmod : kMod); }

Result IsInf(Call& call) {
  const bool positive = call.Int("detect_positive", 1) != 0;
  const bool negative = call.Int("detect_negative", 1) != 0;
  if (!positive && !negative) return call.Filled(DType::kBool, call.shape(call.input()), 0);
  const Result x = negative ? call.Map(positive ? kAbs : kNeg, {call.input()}) : call.input();
  return call.Map(kEqual, {x, call.Scalar(INFINITY)});
}

Result IsNan(Call& call) {
  return call.Map(kNot, {call.Map(kEqual, {call.input(), call.input()})});
}

// Floats round toward zero, and integers wrap.
Result CastTo(Builder& builder, const Result& input, DType to) {
  ASSIGN_OR_RETURN(const Value x, input);
  const DType from = builder.dtype(x);
  if (from == to || IsFloat(to) || to == DType::kBool || from == DType::kBool ||
      builder.elements(x) == 0) {
    return builder.Convert(x, to);
  }
  if (IsFloat(from)) return builder.graph().Apply(Copy{Copy::Rounding::kTowardZero}, {x}, to);
  const bool is_signed = to != DType::kUint8 && to != DType::kUint16;
  if (SizeOf(to) > SizeOf(from) && (is_signed || from == DType::kUint8)) {
    return builder.Convert(x, to);
  }
  // Copy saturates, so the value is first brought into the range.
  const auto range = static_cast<double>(int64_t{1} << (8 * SizeOf(to)));
  const Result half = builder.Scalar(range / 2, DType::kInt64);
  Result wide = builder.Convert(x, DType::kInt64);
  if (is_signed) wide = builder.Map(kAdd, {wide, half});
  wide = builder.Map(kMod, {wide, builder.Scalar(range, DType::kInt64)});
  if (is_signed) wide = builder.Map(kSub, {wide, half});
  return builder.Convert(wide, to);
}

Result Cast(Call& call) {
  ASSIGN_OR_RETURN(const DType to, DTypeOf(call.Int("to")));
  return CastTo(call, call.input(), to);
}

Result CastLike(Call& call) { return CastTo(call, call.input(), call.dtype(call.input(1))); }

// The base and the exponent may be of different types; the result has the base's.
Result Pow(Call& call) {
  const Value base = call.input(0);
  const Value exponent = call.input(1);
  const DType dtype = call.dtype(base);
  const auto is_count = [](float x) { return x >= 0 && x <= INT8_MAX && x == std::trunc(x); };
  if (!IsFloat(dtype) &&
      (!IsFloat(call.dtype(exponent)) || (call.constant(exponent) != nullptr &&
                                          std::ranges::all_of(call.InputFloats(1), is_count)))) {
    return call.Map(kPow, {base, call.Convert(exponent, dtype)});
  }
  const auto as_float = [&](Value x) {
    return IsFloat(call.dtype(x)) ? x : call.Convert(x, DType::kFloat32);
  };
  ASSIGN_OR_RETURN(const Value power, call.Map(kPow, {as_float(base), as_float(exponent)}));
  if (IsFloat(dtype)) return power;
  call.guards().RequireMagnitudeBelow(
      power, 0x1p24,
      "the power is computed as FP32, in which an integer from 16777216 on loses digits");
  return CastTo(call, power, dtype);
}

Result Relu(Call& call) {
  const DType dtype = call.dtype(call.input());
  if (IsFloat(dtype)) return Activated<Kind::kRelu>(call);
  return call.Map(kMax, {call.input(), call.Scalar(0, dtype)});
}

Result Clip(Call& call) {
  float bounds[] = {call.Float("min", -kInfinity), call.Float("max", kInfinity)};
  bool fusable = IsFloat(call.dtype(call.input()));
  for (const int index : {1, 2}) {
    if (!call.has_input(index)) continue;
    const Value bound = call.input(index);
    fusable = fusable && call.constant(bound) != nullptr && call.elements(bound) == 1;
    if (fusable) bounds[index - 1] = call.InputFloats(index)[0];
  }
  if (fusable) return call.Activate(call.input(), {Kind::kClip, bounds[0], bounds[1]});
  Result x = call.input();
  if (call.has_input(1)) x = call.Map(kMax, {x, call.input(1)});
  if (call.has_input(2)) x = call.Map(kMin, {x, call.input(2)});
  return x;
}

Result LeakyRelu(Call& call) {
  return call.Activate(call.input(), {Kind::kLeakyRelu, call.Float("alpha", 0.01F)});
}

Result Prelu(Call& call) {
  const Value slope = call.input(1);
  if (call.opset() < 7)
    return Unsupported("the opset is ", call.opset(), "; it must be 7 or later");
  if (call.constant(slope) == nullptr || call.elements(slope) != 1 || !IsFloat(call.dtype(slope))) {
    return Plain<kPrelu>(call);
  }
  return call.Activate(call.input(), {Kind::kLeakyRelu, call.InputFloats(1)[0]});
}

Result HardSigmoid(Call& call) {
  return call.Activate(call.input(),
                       {Kind::kHardSigmoid, call.Float("alpha", 0.2F), call.Float("beta", 0.5F)});
}

Result Gelu(Call& call) {
  const bool approximate = call.String("approximate") == "tanh";
  return call.Activate(call.input(), {approximate ? Kind::kGeluTanh : Kind::kGelu});
}

Result Swish(Call& call) {
  const float alpha = call.Float("alpha", 1);
  if (alpha == 1) return Activated<Kind::kSilu>(call);
  const Result scaled = call.Map(kMul, {call.input(), call.Scalar(alpha)});
  return call.Map(kMul, {call.input(), call.Activate(scaled, {Kind::kSigmoid})});
}

Result Elu(Call& call) {
  return call.Map(kElu, {call.input(), call.Scalar(call.Float("alpha", 1))});
}

Result Selu(Call& call) {
  const Result elu = call.Map(kElu, {call.input(), call.Scalar(call.Float("alpha", 1.67326319F))});
  return call.Map(kMul, {elu, call.Scalar(call.Float("gamma", 1.05070102F))});
}

Result Celu(Call& call) {
  if (call.Float("alpha", 1) <= 0) return Unsupported("only an alpha above 0 is supported");
  const Result alpha = call.Scalar(call.Float("alpha", 1));
  const Result elu = call.Map(kElu, {call.Map(kDiv, {call.input(), alpha}), call.Scalar(1)});
  return call.Map(kMul, {elu, alpha});
}

Result Softsign(Call& call) {
  const Result divisor = call.Map(kAdd, {call.Map(kAbs, {call.input()}), call.Scalar(1)});
  return call.Map(kDiv, {call.input(), divisor});
}

Result ThresholdedRelu(Call& call) {
  const Result above = call.Map(kLess, {call.Scalar(call.Float("alpha", 1)), call.input()});
  return call.Map(kWhere, {above, call.input(), call.Scalar(0)});
}

Result Identity(Call& call) { return call.input(); }

Result Dropout(Call& call) {
  const bool training = call.InputInts(2) == Dims{1};
  if (training && call.InputFloats(1) != std::vector{0.0F}) {
    return Unsupported("training_mode is not supported");
  }
  if (call.wants(1)) {
    const DType mask = call.opset() < 10 ? call.dtype(call.input()) : DType::kBool;
    call.SetOutput(1, call.Filled(mask, call.shape(call.input()), 1));
  }
  return call.input();
}

constexpr Operator kOperators[] = {
    {"Abs", Plain<kAbs>},
    {"Add", Plain<kAdd>, "xx"},
    {"And", Plain<kAnd>, "xx"},
    // saturate and round_mode apply only to 8-bit floats.
    {"Cast", Cast, "x", "to:int saturate:int round_mode:string"},
    {"CastLike", CastLike, "xt", "saturate:int round_mode:string"},
    {"Ceil", Plain<kCeil>},
    {"Celu", Celu, "x", "alpha:float"},
    {"Clip", Clip, "x|xx", "min:float max:float"},
    {"Cos", Plain<kCos>},
    {"Div", Div, "xx"},
    {"Dropout", Dropout, "x|kk", "ratio:float seed:int", 2},
    {"Elu", Elu, "x", "alpha:float"},
    {"Equal", Plain<kEqual>, "xx"},
    {"Erf", Plain<kErf>},
    {"Exp", Plain<kExp>},
    {"Floor", Plain<kFloor>},
    {"Gelu", Gelu, "x", "approximate:none|tanh"},
    {"Greater", Swapped<kLess>, "xx"},
    {"GreaterOrEqual", Swapped<kLessOrEqual>, "xx"},
    {"HardSigmoid", HardSigmoid, "x", "alpha:float beta:float"},
    {"HardSwish", Activated<Kind::kHardSwish>},
    {"Identity", Identity},
    {"IsInf", IsInf, "x", "detect_negative:int detect_positive:int"},
    {"IsNaN", IsNan},
    {"LeakyRelu", LeakyRelu, "x", "alpha:float"},
    {"Less", Plain<kLess>, "xx"},
    {"LessOrEqual", Plain<kLessOrEqual>, "xx"},
    {"Log", Plain<kLog>},
    {"Max", Folded<kMax>, "x*"},
    {"Mean", Mean, "x*"},
    {"Min", Folded<kMin>, "x*"},
    {"Mish", Plain<kMish>},
    {"Mod", Mod, "xx", "fmod:0|1"},
    {"Mul", Plain<kMul>, "xx"},
    {"Neg", Plain<kNeg>},
    {"Not", Plain<kNot>},
    {"Or", Plain<kOr>, "xx"},
    {"PRelu", Prelu, "xx"},
    {"Pow", Pow, "xx"},
    {"Reciprocal", Plain<kReciprocal>},
    {"Relu", Relu},
    {"Round", Plain<kRound>},
    {"Selu", Selu, "x", "alpha:float gamma:float"},
    {"Sigmoid", Activated<Kind::kSigmoid>},
    {"Sign", Plain<kSign>},
    {"Sin", Plain<kSin>},
    {"Softplus", Plain<kSoftplus>},
    {"Softsign", Softsign},
    {"Sqrt", Plain<kSqrt>},
    {"Sub", Plain<kSub>, "xx"},
    {"Sum", Folded<kAdd>, "x*"},
    {"Swish", Swish, "x", "alpha:float"},
    {"Tanh", Activated<Kind::kTanh>},
    {"ThresholdedRelu", ThresholdedRelu, "x", "alpha:float"},
    {"Where", Plain<kWhere>, "xxx"},
    {"Xor", Plain<kXor>, "xx"},
};

}  // namespace

std::span<const Operator> ArithmeticOperators() { return kOperators; }

}  // namespace convlane::onnx
