#include "server/onnx/checks/bounds.h"

#include <algorithm>
#include <cmath>
#include <initializer_list>
#include <limits>
#include <span>
#include <type_traits>

namespace convlane::onnx {
namespace {

using enum Function;
using graph::As;
using graph::Value;
using Maybe = std::optional<Interval>;

constexpr long double kInfinity = std::numeric_limits<long double>::infinity();

Interval Spanning(std::initializer_list<long double> values) {
  return {std::min(values), std::max(values)};
}

Interval Joined(Interval a, Interval b) { return Spanning({a.least, a.most, b.least, b.most}); }

Interval OfType(DType dtype) {
  return VisitDType(dtype, []<class T>(T) -> Interval {
    if constexpr (std::is_integral_v<T>) {
      return {static_cast<long double>(+std::numeric_limits<T>::lowest()),
              static_cast<long double>(+std::numeric_limits<T>::max())};
    } else {
      return {-kInfinity, kInfinity};
    }
  });
}

Interval OfConstant(const Tensor& tensor) {
  Interval found = {kInfinity, -kInfinity};
  VisitDType(tensor.dtype(), [&]<class T>(T) {
    for (const T element : tensor.values<T>()) {
      const auto x = static_cast<long double>(+element);
      found = {std::min(found.least, x), std::max(found.most, x)};
    }
  });
  return found.least <= found.most ? found : OfType(tensor.dtype());
}

Interval Truth(bool surely, bool perhaps) { return {surely ? 1.0L : 0.0L, perhaps ? 1.0L : 0.0L}; }

// For a function that is monotonic in each input.
Maybe AtCorners(Interval a, Interval b, auto function) {
  if (!std::isfinite(a.least + a.most + b.least + b.most)) return std::nullopt;
  return Spanning({function(a.least, b.least), function(a.least, b.most), function(a.most, b.least),
                   function(a.most, b.most)});
}

// Comparisons, logic and remainders, of which NaN would spoil the proof.
Maybe OfIntegers(Function function, Interval a, Interval b) {
  const bool are_fixed = a.least == a.most && b.least == b.most;
  const bool overlap = a.least <= b.most && b.least <= a.most;
  switch (function) {
    case kLess:
      return Truth(a.most < b.least, a.least < b.most);
    case kLessOrEqual:
      return Truth(a.most <= b.least, a.least <= b.most);
    case kEqual:
      return Truth(are_fixed && overlap, overlap);
    case kXor:
      return Truth(!overlap, !are_fixed || !overlap);
    case kNot:
      return Interval{1 - a.most, 1 - a.least};
    case kSign:
      return Interval{std::clamp(a.least, -1.0L, 1.0L), std::clamp(a.most, -1.0L, 1.0L)};
    case kMod:
    case kFmod:
      if (b.least <= 0) return std::nullopt;
      return Interval{function == kMod || a.least >= 0 ? 0 : 1 - b.most, b.most - 1};
    default:
      return std::nullopt;
  }
}

Maybe OfFunction(Function function, std::span<const Interval> inputs, bool is_float) {
  const Interval a = inputs.front();
  const Interval b = inputs[std::min<size_t>(1, inputs.size() - 1)];
  switch (function) {
    case kIdentity:
      return a;
    case kNeg:
      return Interval{-a.most, -a.least};
    case kAbs:
      return Interval{std::max({a.least, -a.most, 0.0L}), std::max(-a.least, a.most)};
    case kFloor:
      return Interval{std::floor(a.least), std::floor(a.most)};
    case kCeil:
    case kRound:
      return Interval{std::floor(a.least), std::ceil(a.most)};
    case kAdd:
      return AtCorners(a, b, std::plus());
    case kSub:
      return AtCorners(a, b, std::minus());
    case kMul:
      return AtCorners(a, b, std::multiplies());
    case kMulAdd:
      if (const Maybe product = AtCorners(a, b, std::multiplies())) {
        return AtCorners(*product, inputs[2], std::plus());
      }
      return std::nullopt;
    case kDiv:
      if (b.Holds(0)) return std::nullopt;
      return AtCorners(a, b, [&](auto x, auto y) { return is_float ? x / y : std::trunc(x / y); });
    case kAnd:
    case kMin:
      return Interval{std::min(a.least, b.least), std::min(a.most, b.most)};
    case kOr:
    case kMax:
      return Interval{std::max(a.least, b.least), std::max(a.most, b.most)};
    case kWhere:
      return a.least == a.most ? inputs[a.least != 0 ? 1 : 2] : Joined(b, inputs[2]);
    default:
      return is_float ? std::nullopt : OfIntegers(function, a, b);
  }
}

Maybe Activated(const Activation& activation, const Maybe& x) {
  if (activation.kind == Activation::Kind::kNone) return x;
  if (activation.kind != Activation::Kind::kClip) return std::nullopt;
  return Spanning({activation.alpha, activation.beta});
}

Interval Converted(Interval x, DType from, DType to, Copy::Rounding rounding) {
  if (IsFloat(to)) return x;
  const Interval all = OfType(to);
  if (to == DType::kBool) return IsFloat(from) ? all : Truth(!x.Holds(0), !x.Within(0, 0));
  if (IsFloat(from)) x = Joined(x, {0, 0});  // For NaN.
  const auto convert = [&](long double each) {
    const bool truncates = rounding == Copy::Rounding::kTowardZero;
    return std::clamp(truncates ? std::trunc(each) : std::rint(each), all.least, all.most);
  };
  return {convert(x.least), convert(x.most)};
}

}  // namespace

Interval Bounds::Of(Value x) {
  intervals_.resize(graph_.value_count());
  for (; nodes_seen_ < graph_.nodes().size(); ++nodes_seen_) {
    const graph::Node& node = graph_.nodes()[nodes_seen_];
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      const DType dtype = graph_.type(node.outputs[i]).dtype();
      const Interval all = OfType(dtype);
      Maybe found = OfOutput(node, i);
      // Integers that overflow wrap, and halves are too coarse to be worth following.
      if (!found || !found->Within(all.least, all.most) || dtype == DType::kFloat16) continue;
      if (IsFloat(dtype)) {
        found = {static_cast<float>(found->least), static_cast<float>(found->most)};
      }
      intervals_[static_cast<int>(node.outputs[i])] = found;
    }
  }
  return Known(x);
}

Interval Bounds::Known(Value x) {
  Maybe& interval = intervals_[static_cast<int>(x)];
  if (!interval) {
    const Tensor* constant = graph_.constant(x);
    interval = constant != nullptr ? OfConstant(*constant) : OfType(graph_.type(x).dtype());
  }
  return *interval;
}

Maybe Bounds::OfOutput(const graph::Node& node, size_t output) {
  const TensorType& first = graph_.type(node.inputs[0]);
  const auto places_along = [&](int64_t axis) {
    return Interval{0, static_cast<long double>(first.shape()[axis] - 1)};
  };
  if (const auto* top = As<TopK>(node.action)) {
    return output == 1 ? places_along(top->axis) : Known(node.inputs[0]);
  }
  if (const auto* reduce = As<Reduce>(node.action)) {
    using enum Reduction;
    const Reduction kind = reduce->reduction;
    if (kind == kArgMax || kind == kArgMin) return places_along(reduce->axes[0]);
    return kind == kMax || kind == kMin ? Maybe(Known(node.inputs[0])) : std::nullopt;
  }
  if (const auto* copy = As<Copy>(node.action)) {
    return Converted(Known(node.inputs[0]), first.dtype(), graph_.type(node.outputs[0]).dtype(),
                     copy->rounding);
  }
  if (const auto* op = As<Elementwise>(node.action)) {
    std::vector<Interval> inputs;
    for (const Value input : node.inputs) inputs.push_back(Known(input));
    return Activated(op->activation, OfFunction(op->function, inputs, IsFloat(first.dtype())));
  }
  if (As<Gather>(node.action)) return Known(node.inputs[0]);
  if (As<Op>(node.action)) return std::nullopt;
  Interval all = Known(node.inputs[0]);
  for (const Value input : node.inputs) all = Joined(all, Known(input));
  return all;
}

}  // namespace convlane::onnx
