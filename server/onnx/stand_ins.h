// Lowers the nodes that take or give DOUBLE or INT16, which graphs lack. A DOUBLE is computed in
// full if it is a constant, as INT64 while it is whole, and otherwise as FP32 under guards.
#pragma once

#include <map>
#include <optional>

#include "absl/status/statusor.h"
#include "server/onnx/builder.h"
#include "server/onnx/checks/guards.h"
#include "server/onnx/operand.h"
#include "server/onnx/source.h"

namespace convlane::onnx {

class StandIns {
 public:
  StandIns(graph::Graph& graph, TableBudget& tables, Guards& guards)
      : builder_(graph, &tables), guards_(guards) {}

  static Operand Stored(Value constant, StandsFor type);  // An initializer.
  // For any node.
  absl::StatusOr<Operands> Lower(const Node& node, const Operands& inputs, LowerAsIs lower);
  // Of Form::kRoundedDouble. Any operand that is no DOUBLE stays as it is.
  absl::StatusOr<Operand> Rounded(const Operand& x);

 private:
  // Nothing where that way does not apply.
  using Attempt = absl::StatusOr<std::optional<Operands>>;

  absl::StatusOr<Operands> LowerConstant(const Node& node, const Operands& inputs, LowerAsIs lower);
  absl::StatusOr<Operands> LowerCast(const Node& node, Operands inputs, LowerAsIs lower);
  absl::StatusOr<Operand> ToDouble(const Operand& x);
  absl::StatusOr<Operand> FromDouble(const Operand& x, DType to);
  Result ToInt16(Value x);

  Attempt LowerKnown(const Node& node, const Operands& inputs, LowerAsIs lower);
  Attempt LowerKnownFunction(std::string_view op, const Operands& inputs);
  Attempt LowerKnownClip(const Operands& inputs);
  Attempt LowerKnownReduction(const Node& node, const Operands& inputs, LowerAsIs lower);
  Attempt LowerKnownRange(const Operands& inputs);
  Attempt LowerWhole(const Node& node, Operands inputs, LowerAsIs lower);
  absl::StatusOr<Operands> LowerRounded(const Node& node, Operands inputs, LowerAsIs lower);

  bool IsSmallConstant(Value x) const;
  absl::StatusOr<Operand> Known(Tensor bits);
  std::optional<Value> AsWhole(const Operand& x);
  Result RoundedQuotient(std::string_view op, const Rounding& rounding);

  Builder builder_;
  Guards& guards_;
  // Many nodes may read one large constant.
  std::map<Value, Operand> rounded_;
  std::map<Value, std::optional<Value>> whole_;
};

}  // namespace convlane::onnx
