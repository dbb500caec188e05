#include "server/onnx/checks/double_rounding.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

namespace convlane::onnx {
namespace {

using enum Function;
using Error = Rounding::Error;

constexpr double kFirstInexactInteger = 0x1p24;
// Past the levels of a 16-bit picture, a value's error is no longer small beside 1.
constexpr double kLargeValue = 0x1p16;
constexpr double kRelativeError = 0x1p-21;
constexpr double kMostCancellation = 0x1p12;  // Half of FP32's digits.
constexpr size_t kMostWideIntegers = 8;

std::string Problem(std::string_view what) {
  return absl::StrCat("DOUBLE is computed as FP32 here, in which ", what);
}

bool OnlyPicks(std::string_view op) {
  return OnlyMoves(op) || IsOneOf(op, "Abs Clip Max MaxPool Min Neg ReduceMax ReduceMin Relu TopK");
}

// With Cast, the result is an integer.
bool MakesWhole(std::string_view op) { return IsOneOf(op, "Cast Ceil Floor Round"); }

Result Peak(Builder& builder, Value x) {
  const Result row = builder.Reshape(builder.Map(kAbs, {x}), {1, builder.elements(x)});
  return builder.Reduce(row, Reduction::kMax, {1});
}

// Terms below `least` pass, whatever their sum.
void GuardSum(Value term, Value sum, double least, Guards& guards) {
  guards.Forbid(
      [=](Builder& builder) {
        const Result most =
            builder.Map(kMul, {Peak(builder, sum), builder.Scalar(kMostCancellation)});
        return builder.Map(kLess,
                           {builder.Map(kMax, {most, builder.Scalar(least)}), Peak(builder, term)});
      },
      Problem("terms that nearly cancel lose their digits"));
}

// Where x is above `least` and so near `edge` that its rounding may have carried it across.
Result TooNear(Builder& builder, Value x, const Result& edge, double least) {
  const Result magnitude = builder.Map(kAbs, {x});
  const Result gap = builder.Map(kAbs, {builder.Map(kSub, {x, edge})});
  const Result error = builder.Map(kMul, {magnitude, builder.Scalar(kRelativeError)});
  return builder.Map(kAnd, {builder.Map(kLess, {builder.Scalar(least), magnitude}),
                            builder.Map(kLess, {gap, error})});
}

void GuardComparison(Value a, Value b, Guards& guards) {
  const auto is_small = [&](Value x) {
    return guards.BoundsOf(x).Within(-kLargeValue, kLargeValue);
  };
  if (is_small(a) || is_small(b)) return;
  guards.Forbid([=](Builder& builder) { return TooNear(builder, a, b, kLargeValue); },
                Problem("two large values have too few digits to compare"));
}

void GuardStep(const Operand& x, bool steps_at_halves, Guards& guards) {
  const Rounding& rounding = x.rounding;
  double least = kLargeValue;
  // What comes from integers falls right on a step too often to leave it to chance.
  if (rounding.is_from_integers)
    least = rounding.places ? std::ldexp(0x1p23, -*rounding.places) : 0;
  if (rounding.error == Error::kNone || guards.BoundsOf(x.value).Within(-least, least)) return;
  guards.Forbid(
      [=, value = x.value](Builder& builder) {
        const Result edge =
            steps_at_halves ? builder.Map(kAdd, {builder.Map(kFloor, {value}), builder.Scalar(0.5)})
                            : builder.Map(kRound, {value});
        return TooNear(builder, value, edge, least);
      },
      Problem("a value has too few digits to tell which whole number it gives"));
}

// A product by one changes only the exponent.
std::optional<int> ExponentOfPowerOfTwo(const Operand& x, const graph::Graph& graph) {
  const Tensor* known = graph.constant(x.value);
  if (known == nullptr || known->type().elements() != 1 || x.rounding.error != Error::kNone)
    return {};
  int exponent = 0;
  if (std::abs(std::frexp(known->ToFloats()[0], &exponent)) != 0.5F) return {};
  return exponent - 1;
}

std::optional<int> PlacesAfter(std::string_view op, std::span<const Operand> inputs,
                               const graph::Graph& graph) {
  constexpr int kMostPlaces = 23;
  if (MakesWhole(op)) return 0;
  int most = 0;
  int sum = 0;
  for (const Operand& input : inputs) {
    if (!input.rounding.places) return {};
    most = std::max(most, *input.rounding.places);
    sum += *input.rounding.places;
  }
  if (OnlyPicks(op) || IsOneOf(op, "Add CumSum Mod ReduceSum Sub Sum")) return most;
  if (op == "Div") {
    const std::optional<int> exponent = ExponentOfPowerOfTwo(inputs.back(), graph);
    if (!exponent) return {};
    sum = std::max(*inputs[0].rounding.places + *exponent, 0);
  }
  return IsOneOf(op, "Div Mul") && sum <= kMostPlaces ? std::optional(sum) : std::nullopt;
}

// One offset on a scaled input, as in normalising, errs no more than that input's own rounding.
bool CannotCancel(std::span<const Operand> inputs, const graph::Graph& graph, Guards& guards) {
  const auto is_exact = [](const Operand& x) { return x.rounding.error == Error::kNone; };
  const auto is_offset = [&](const Operand& x) {
    return graph.constant(x.value) && guards.BoundsOf(x.value).Within(-kLargeValue, kLargeValue);
  };
  const auto is_summed = [](const Operand& x) { return x.rounding.error == Error::kAbsolute; };
  return inputs.size() == 2 &&
         (std::ranges::all_of(inputs, is_exact) ||
          (std::ranges::any_of(inputs, is_offset) && std::ranges::none_of(inputs, is_summed)));
}

}  // namespace

Rounding GuardRounding(std::string_view op, std::span<const Operand> inputs, Value result,
                       const graph::Graph& graph, Guards& guards) {
  Rounding after{.places = PlacesAfter(op, inputs, graph)};
  for (const Operand& input : inputs) {
    after.error = std::max(after.error, input.rounding.error);
    after.is_from_integers &= input.rounding.is_from_integers;
    std::ranges::copy(input.rounding.wide_integers, std::back_inserter(after.wide_integers));
  }
  const bool scales = IsOneOf(op, "Div Mul Reciprocal Sqrt");
  if ((!scales && !OnlyMoves(op)) || after.wide_integers.size() > kMostWideIntegers) {
    for (const Value integers : std::exchange(after.wide_integers, {})) {
      guards.RequireMagnitudeBelow(integers, kFirstInexactInteger,
                                   Problem("an integer from 16777216 on loses digits"));
    }
  }
  if (OnlyPicks(op)) return after;
  if (MakesWhole(op)) {
    GuardStep(inputs[0], op == "Round", guards);
    after.error = Error::kNone;
    return after;
  }
  if (Compares(op) && after.error != Error::kNone) {
    GuardComparison(inputs.front().value, inputs.back().value, guards);
  }
  if (!IsFloat(graph.type(result).dtype())) return after;

  const auto is_constant = [&](const Operand& x) { return graph.constant(x.value) != nullptr; };
  if (IsOneOf(op, "Exp Pow ReduceL2 ReduceProd ReduceSumSquare") ||
      (op == "Mul" && std::ranges::none_of(inputs, is_constant))) {
    guards.RequireMagnitudeBelow(result, INFINITY, Problem("a value overflows"));
  }
  if (IsOneOf(op, "Cos Mod Sin") && after.error != Error::kNone) {
    guards.RequireMagnitudeBelow(inputs[0].value, kLargeValue,
                                 Problem("a large value has too few digits after its point"));
  }
  const bool adds = IsOneOf(op, "Add Mean Sub Sum");
  if (adds && !CannotCancel(inputs, graph, guards)) {
    for (const Operand& term : inputs.first(inputs.size() - 1))
      GuardSum(term.value, result, 0, guards);
  }
  // The mean of ordinary data may well be near 0.
  const bool reduces = IsOneOf(op, "CumSum ReduceMean ReduceSum");
  if (reduces) GuardSum(inputs[0].value, result, kMostCancellation, guards);

  const bool is_exact = IsOneOf(op, "Div Mul") && ExponentOfPowerOfTwo(inputs.back(), graph);
  if (!is_exact) after.error = std::max(after.error, scales ? Error::kRelative : Error::kAbsolute);
  return after;
}

}  // namespace convlane::onnx
