#include <algorithm>
#include <array>
#include <vector>

#include "server/graph/passes/passes.h"
#include "server/graph/passes/prologue.h"
#include "server/graph/passes/rewriter.h"

namespace convlane::graph {
namespace {

using Residual = Conv::Residual;

bool IsNone(const Activation& activation) { return activation.kind == Activation::Kind::kNone; }

std::vector<Maybe> InputsOf(const Node& node) { return {node.inputs.begin(), node.inputs.end()}; }

// x * scale + shift, with constants that broadcast to x. Either may be absent.
struct Affine {
  Value x{};
  Maybe scale;
  Maybe shift;
};

class Fuser {
 public:
  Fuser(Rewriter& rewriter, const Draft& draft) : rewriter_(rewriter), draft_(draft) {}

  // The operation before a conversion stores the new type itself.
  Maybe FuseConversion(const Copy& copy) {
    const Value x = draft_.inputs[0];
    const auto op = rewriter_.MadeOnlyFor<Op>(x);
    const DType dtype = rewriter_.type(x).dtype();
    const bool widens = dtype == DType::kFloat16 && draft_.type.dtype() == DType::kFloat32;
    if (!op || (dtype != DType::kFloat32 && !widens)) return std::nullopt;
    if (As<Copy>(op.node->action)) {
      const bool is_exact = !widens && SizeOf(rewriter_.type(op.input()).dtype()) <= 2;
      return is_exact ? Replace(*op.node, copy, {op.input()}) : std::nullopt;
    }
    if (copy.rounding != Copy::Rounding::kNearestEven) return std::nullopt;
    // A multiply-add can give codes, but not on every back end.
    if (As<Elementwise>(op.node->action) && !IsFloat(draft_.type.dtype())) return std::nullopt;
    return Replace(*op.node, *op.action, InputsOf(*op.node));
  }

  Maybe FuseArithmetic(const Elementwise& op) {
    if (!IsFloat(draft_.type.dtype())) return std::nullopt;
    if (op.function == Function::kIdentity) return FuseActivation(op.activation);
    if (const std::optional<Affine> affine = AffineOf(op.function, draft_.inputs)) {
      if (const Maybe fused = FuseAffine(*affine, op.activation)) return fused;
    }
    if (op.function != Function::kAdd) return std::nullopt;
    if (const Maybe fused = FuseResidual(op.activation)) return fused;
    return FuseProduct(op.activation);
  }

 private:
  // An operation that stands for both `earlier` and the draft.
  Maybe Replace(const Node& earlier, const Op& op, const std::vector<Maybe>& inputs) {
    rewriter_.NameAfter(earlier);
    const Maybe value = rewriter_.Apply(op, inputs, draft_.type.dtype());
    rewriter_.NameAfter(draft_.source);
    return value;
  }

  Maybe Compute(Function function, const std::vector<Maybe>& inputs) {
    return rewriter_.Apply(Elementwise{function}, inputs, DType::kFloat32);
  }

  Maybe FuseActivation(const Activation& activation) {
    if (const auto made = rewriter_.MadeOnlyFor<Conv>(draft_.inputs[0])) {
      if (!IsNone(made->activation)) return std::nullopt;
      Conv conv = *made.action;
      conv.activation = activation;
      if (conv.residual != Residual::kNone) conv.residual = Residual::kBeforeActivation;
      return Replace(*made.node, conv, InputsOf(*made.node));
    }
    const auto op = rewriter_.MadeOnlyFor<Elementwise>(draft_.inputs[0]);
    if (!op || !IsNone(op->activation)) return std::nullopt;
    return Replace(*op.node, Elementwise{op->function, activation}, InputsOf(*op.node));
  }

  // Into the convolution that is ready last, so that the other branch can run beside its inputs.
  Maybe FuseResidual(const Activation& activation) {
    const std::vector<Value>& terms = draft_.inputs;
    if (rewriter_.shape(terms[0]) != rewriter_.shape(terms[1])) return std::nullopt;
    const int later = rewriter_.depth(terms[1]) > rewriter_.depth(terms[0]) ? 1 : 0;
    for (const int side : {later, 1 - later}) {
      const auto made = rewriter_.MadeOnlyFor<Conv>(terms[side]);
      if (!made || made->residual != Residual::kNone || rewriter_.constant(terms[1 - side]))
        continue;
      Conv conv = *made.action;
      if (IsNone(conv.activation)) {
        conv.residual = Residual::kBeforeActivation;
        conv.activation = activation;
      } else if (IsNone(activation)) {
        conv.residual = Residual::kAfterActivation;
      } else {
        continue;
      }
      std::vector<Maybe> inputs = InputsOf(*made.node);
      inputs.emplace_back(terms[1 - side]);
      return Replace(*made.node, conv, inputs);
    }
    return std::nullopt;
  }

  Maybe FuseProduct(const Activation& activation) {
    for (const int side : {0, 1}) {
      const auto product = rewriter_.Call(draft_.inputs[side], Function::kMul);
      if (!product || !rewriter_.HasOneUse(draft_.inputs[side])) continue;
      return Replace(draft_.source, Elementwise{Function::kMulAdd, activation},
                     {product.input(0), product.input(1), draft_.inputs[1 - side]});
    }
    return std::nullopt;
  }

  std::optional<Affine> AffineOf(Function function, const std::vector<Value>& inputs) {
    const auto is_constant = [&](Value value) { return rewriter_.constant(value) != nullptr; };
    if (inputs.size() < 2 || std::ranges::count_if(inputs, is_constant) != std::ssize(inputs) - 1) {
      return std::nullopt;
    }
    const bool reversed = is_constant(inputs[0]);
    const Value x = inputs[reversed ? 1 : 0];
    const Value other = inputs[reversed ? 0 : 1];
    if (is_constant(x) || rewriter_.shape(x) != draft_.type.shape()) return std::nullopt;
    switch (function) {
      case Function::kAdd:
        return Affine{.x = x, .shift = other};
      case Function::kMul:
        return Affine{.x = x, .scale = other};
      case Function::kMulAdd:
        return Affine{x, other, inputs[2]};
      case Function::kSub:
        if (reversed) return Affine{x, rewriter_.Number(-1), other};
        if (const Maybe shift = Compute(Function::kNeg, {other})) return Affine{x, {}, shift};
        return std::nullopt;
      case Function::kDiv:
        if (reversed) return std::nullopt;
        if (const Maybe scale = Compute(Function::kReciprocal, {other})) return Affine{x, scale};
        return std::nullopt;
      default:
        return std::nullopt;
    }
  }

  // Infinity times a weight of 0 would be NaN.
  bool IsFinite(const Affine& affine) const {
    return std::ranges::all_of(std::array{affine.scale, affine.shift}, [&](Maybe value) {
      return !value || rewriter_.ContentsOf(*value).finite;
    });
  }

  Maybe Scaled(Maybe value, Maybe scale) {
    return scale ? Compute(Function::kMul, {value, scale}) : value;
  }
  Maybe Mapped(Maybe value, const Affine& affine) {
    value = Scaled(value, affine.scale);
    return affine.shift ? Compute(Function::kAdd, {value, affine.shift}) : value;
  }

  Maybe FuseAffine(const Affine& affine, const Activation& activation) {
    const auto op = rewriter_.MadeOnlyFor<Op>(affine.x);
    if (!op || !IsFinite(affine)) return std::nullopt;
    const Node& node = *op.node;
    if (const auto* conv = As<Conv>(node.action))
      return FuseIntoConv(node, *conv, affine, activation);
    if (As<Normalize>(node.action) && IsNone(activation)) {
      return ReplaceIfFolded(node, *op.action, op.input(), Scaled(op.input(1), affine.scale),
                             Mapped(op.input(2), affine));
    }
    const auto* earlier = As<Elementwise>(node.action);
    if (!earlier || !IsNone(earlier->activation)) return std::nullopt;
    const std::optional<Affine> inner = AffineOf(earlier->function, node.inputs);
    if (!inner || !IsFinite(*inner)) return std::nullopt;
    return ReplaceIfFolded(node, Elementwise{Function::kMulAdd, activation}, inner->x,
                           Scaled(inner->scale.value_or(rewriter_.Number(1)), affine.scale),
                           Mapped(inner->shift.value_or(rewriter_.Number(0)), affine));
  }

  Maybe ReplaceIfFolded(const Node& earlier, const Op& op, Value x, Maybe scale, Maybe shift) {
    if (!scale || !shift || !IsFinite({x, scale, shift})) return std::nullopt;
    return Replace(earlier, op, {x, scale, shift});
  }

  Maybe FuseIntoConv(const Node& node, Conv conv, Affine affine, const Activation& activation) {
    if (!IsNone(conv.activation) || (affine.scale && conv.residual != Residual::kNone)) return {};
    const int rank = draft_.type.rank();
    for (Maybe* constant : {&affine.scale, &affine.shift}) {
      if (!*constant) continue;
      const TensorType& type = rewriter_.type(**constant);
      const int channel_axis = type.rank() - rank + 1;
      const int64_t count = channel_axis < 0 ? 1 : type.dim(channel_axis);
      if (type.elements() != count) return std::nullopt;
      *constant = rewriter_.Reshaped(*constant, {count});
    }
    std::vector<Maybe> inputs = InputsOf(node);
    if (affine.scale) {
      Dims by_filter(rank, 1);
      by_filter[0] = rewriter_.type(*affine.scale).elements();
      inputs[Conv::kWeights] =
          Scaled(inputs[Conv::kWeights], rewriter_.Reshaped(affine.scale, by_filter));
    }
    inputs[Conv::kBias] = Mapped(inputs[Conv::kBias], affine);
    conv.activation = activation;
    if (conv.residual != Residual::kNone) conv.residual = Residual::kBeforeActivation;
    return Replace(node, conv, inputs);
  }

  Rewriter& rewriter_;
  const Draft& draft_;
};

Maybe FuseNode(Rewriter& rewriter, Draft& draft) {
  if (draft.as<Conv>() || draft.as<Pool>()) return FoldPrologue(rewriter, draft);
  if (const auto* copy = draft.as<Copy>()) return Fuser(rewriter, draft).FuseConversion(*copy);
  if (const auto* op = draft.as<Elementwise>()) return Fuser(rewriter, draft).FuseArithmetic(*op);
  return std::nullopt;
}

}  // namespace

absl::StatusOr<Graph> Fuse(const Graph& graph) { return Rewriter::Run(graph, FuseNode); }

}  // namespace convlane::graph
