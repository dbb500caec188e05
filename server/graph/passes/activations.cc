// Exporters put an activation's constant factors and terms wherever they like. So these patterns
// read any chain of arithmetic with numbers as one line, scale * x + shift, and compare lines.
#include "server/graph/passes/activations.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "absl/container/inlined_vector.h"

namespace convlane::graph {
namespace {

using Kind = Activation::Kind;

constexpr int kMaxChain = 3;
constexpr double kGeluCubic = 0.044715;

// scale * base + shift
struct Line {
  Value base{};
  double scale = 1;
  double shift = 0;

  Line Of(const Line& inner) const {
    return {inner.base, scale * inner.scale, scale * inner.shift + shift};
  }
};
using Lines = absl::InlinedVector<Line, kMaxChain + 1>;

class Matcher {
 public:
  // Constants are as exact as the type that they were saved in.
  Matcher(const Rewriter& rewriter, DType dtype)
      : rewriter_(rewriter), tolerance_(dtype == DType::kFloat16 ? 1e-3 : 2e-6) {}

  struct Match {
    Elementwise op;
    Value x{};
  };

  // x * gate(x)
  std::optional<Match> Gated(Value value) const {
    const Line outer = LinesOf(value).back();
    const auto product = rewriter_.Call(outer.base, Function::kMul);
    if (!product || outer.shift != 0) return std::nullopt;
    for (const int side : {0, 1}) {
      const Line gate = LinesOf(product.input(1 - side)).back();
      for (const Line& x : LinesOf(product.input(side))) {
        if (x.shift != 0) continue;
        const Line scaled = Line{.scale = outer.scale * x.scale}.Of(gate);
        if (const std::optional<Elementwise> op = GatedBy(scaled, x.base))
          return Match{*op, x.base};
      }
    }
    return std::nullopt;
  }

  std::optional<Match> HardSigmoid(Value value) const {
    const Line outer = LinesOf(value).back();
    const auto clip = rewriter_.MadeBy<Elementwise>(outer.base);
    if (!clip || clip->activation.kind != Kind::kClip) return std::nullopt;
    // It stops at a value with other readers, which may be the x of a hard swish.
    const Lines lines = LinesOf(clip.input());
    const Line inner = *std::find_if(lines.begin(), lines.end() - 1, [&](const Line& line) {
      return !rewriter_.HasOneUse(line.base);
    });
    const std::optional<Line> ramp = Ramp(outer, inner);
    if (!ramp || (outer.base == value && inner.base == clip.input())) return std::nullopt;
    const Activation activation = {Kind::kHardSigmoid, static_cast<float>(ramp->scale),
                                   static_cast<float>(ramp->shift)};
    return Match{{.activation = activation}, inner.base};
  }

 private:
  bool Near(double a, double b) const { return std::abs(a - b) <= tolerance_ * std::abs(b); }
  bool Is(const Line& line, double scale, double shift) const {
    return Near(line.scale, scale) && Near(line.shift, shift);
  }

  std::optional<Line> LastStep(Value value) const {
    const auto op = rewriter_.MadeBy<Elementwise>(value);
    if (!op || op->activation.kind != Kind::kNone || InputCount(op->function) != 2) return {};
    const bool reversed = rewriter_.Scalar(op.input(0)).has_value();
    const Value x = op.input(reversed ? 1 : 0);
    const std::optional<float> number = rewriter_.Scalar(op.input(reversed ? 0 : 1));
    if (!number || !std::isfinite(*number) || rewriter_.shape(x) != rewriter_.shape(value)) {
      return std::nullopt;
    }
    if (op->function == Function::kAdd) return Line{x, 1, *number};
    if (op->function == Function::kSub)
      return reversed ? Line{x, -1, *number} : Line{x, 1, -*number};
    if (op->function == Function::kMul) return Line{x, *number, 0};
    if (op->function == Function::kDiv && !reversed && *number != 0)
      return Line{x, 1.0 / *number, 0};
    return std::nullopt;
  }

  // `value` as a line in itself, and in each value further back.
  Lines LinesOf(Value value) const {
    Lines lines = {{value}};
    while (lines.size() <= kMaxChain) {
      const std::optional<Line> step = LastStep(lines.back().base);
      if (!step) break;
      lines.push_back(lines.back().Of(*step));
    }
    return lines;
  }

  std::optional<Line> LineIn(Value value, Value x) const {
    const Lines lines = LinesOf(value);
    const auto found = std::ranges::find(lines, x, &Line::base);
    return found == lines.end() ? std::nullopt : std::optional(*found);
  }

  // If `outer`, over a clip or a hard sigmoid of `inner`, runs from 0 to 1: the line that it clips.
  std::optional<Line> Ramp(const Line& outer, const Line& inner) const {
    const auto op = rewriter_.MadeBy<Elementwise>(outer.base);
    const auto [kind, alpha, beta] = op->activation;
    const bool clips = kind == Kind::kClip;
    if (op->function != Function::kIdentity || (!clips && kind != Kind::kHardSigmoid)) return {};
    const double low = outer.scale * (clips ? alpha : 0) + outer.shift;
    const double high = outer.scale * (clips ? beta : 1) + outer.shift;
    if (outer.scale <= 0 || std::abs(low) > tolerance_ || !Near(high, 1)) return std::nullopt;
    return outer.Of(clips ? inner : Line{.scale = alpha, .shift = beta}.Of(inner));
  }

  bool IsCube(Value value, Value x) const {
    if (const auto power = rewriter_.Call(value, Function::kPow)) {
      return power.input() == x && rewriter_.Scalar(power.input(1)) == 3;
    }
    const auto product = rewriter_.Call(value, Function::kMul);
    if (!product || (product.input(0) != x && product.input(1) != x)) return false;
    const auto square = rewriter_.Call(product.input(product.input(0) == x), Function::kMul);
    return square && square.input(0) == x && square.input(1) == x;
  }

  // sqrt(2 / pi) * (x + 0.044715 * x^3)
  bool IsGeluPolynomial(Value value, Value x) const {
    const Line outer = LinesOf(value).back();
    const auto sum = rewriter_.Call(outer.base, Function::kAdd);
    if (!sum || (sum.input(0) != x && sum.input(1) != x)) return false;
    const Line cubic = LinesOf(sum.input(sum.input(0) == x)).back();
    return Is(outer, std::sqrt(2 / std::numbers::pi), 0) && Is(cubic, kGeluCubic, 0) &&
           IsCube(cubic.base, x);
  }

  std::optional<Elementwise> GatedBy(const Line& gate, Value x) const {
    const auto op = rewriter_.MadeBy<Elementwise>(gate.base);
    if (!op || InputCount(op->function) != 1) return std::nullopt;
    const auto activation = [](Kind kind) { return Elementwise{.activation = {kind}}; };
    const Kind kind = op->function == Function::kIdentity ? op->activation.kind : Kind::kNone;
    if (kind == Kind::kTanh) {
      const auto softplus = rewriter_.Call(op.input(), Function::kSoftplus);
      if (softplus && softplus.input() == x && Is(gate, 1, 0)) return Elementwise{Function::kMish};
      if (Is(gate, 0.5, 0.5) && IsGeluPolynomial(op.input(), x)) return activation(Kind::kGeluTanh);
    }
    const std::optional<Line> inner = LineIn(op.input(), x);
    if (!inner) return std::nullopt;
    if (kind == Kind::kSigmoid && Is(gate, 1, 0) && Is(*inner, 1, 0))
      return activation(Kind::kSilu);
    if (rewriter_.Call(gate.base, Function::kErf) && Is(gate, 0.5, 0.5) &&
        Is(*inner, 1 / std::numbers::sqrt2, 0)) {
      return activation(Kind::kGelu);
    }
    const std::optional<Line> ramp = Ramp(gate, *inner);
    if (ramp && Is(*ramp, 1.0 / 6, 0.5)) return activation(Kind::kHardSwish);
    return std::nullopt;
  }

  const Rewriter& rewriter_;
  const double tolerance_;
};

}  // namespace

Maybe AsActivation(Rewriter& rewriter, Value value) {
  const DType dtype = rewriter.type(value).dtype();
  if (!IsFloat(dtype)) return std::nullopt;
  const Matcher matcher(rewriter, dtype);
  std::optional<Matcher::Match> match = matcher.Gated(value);
  if (!match) match = matcher.HardSigmoid(value);
  if (!match) return std::nullopt;
  return rewriter.Apply(match->op, {match->x}, dtype);
}

}  // namespace convlane::graph
