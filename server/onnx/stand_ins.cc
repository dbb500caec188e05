#include "server/onnx/stand_ins.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "absl/status/status_macros.h"
#include "server/onnx/checks/double_rounding.h"
#include "server/onnx/checks/known_doubles.h"

namespace convlane::onnx {
namespace {

using enum Function;
using Form = Operand::Form;

// Larger constants are weights, for which FP32 does.
constexpr int64_t kMaxKnownElements = 1 << 20;

bool GivesDoubles(const Node& node, const Operands& inputs) {
  return inputs[node.op == "Where" ? 1 : 0]->is_double();
}

// A float attribute, such as an old Pad's value, would not fit operands that are held as integers.
bool HasFloatAttribute(const Node& node) {
  return std::ranges::any_of(
      node.attributes, [](const auto& each) { return std::holds_alternative<float>(each.second); });
}

bool ScattersWithReduction(const Node& node) {
  const auto found = node.attributes.find("reduction");
  return found != node.attributes.end() && std::get<std::string>(found->second) != "none";
}

// The results of an operator that keeps its inputs' type. TopK's second is indices.
absl::Status SetForm(const Node& node, Form form, const Builder& builder, Operands& outputs) {
  for (size_t i = 0; i < (node.op == "TopK" ? 1 : outputs.size()); ++i) {
    if (!outputs[i]) continue;
    if (builder.dtype(outputs[i]->value) != DType::kInt64)
      return Invalid("its inputs' types differ");
    outputs[i]->form = form;
  }
  return absl::OkStatus();
}

}  // namespace

Operand StandIns::Stored(Value constant, StandsFor type) {
  if (type == StandsFor::kDouble) return {constant, Form::kKnownDouble};
  return {constant, type == StandsFor::kInt16 ? Form::kInt16 : Form::kItself};
}

absl::StatusOr<Operands> StandIns::Lower(const Node& node, const Operands& inputs,
                                         LowerAsIs lower) {
  if (node.stands_for != StandsFor::kItself && node.op != "Cast")
    return LowerConstant(node, inputs, lower);
  const auto is_plain = [](const auto& x) { return !x || x->form == Form::kItself; };
  if (node.stands_for == StandsFor::kItself && std::ranges::all_of(inputs, is_plain))
    return lower(inputs);
  if (IsOneOf(node.op, "Shape Size")) return lower(inputs);
  if (IsOneOf(node.op, "Cast CastLike")) return LowerCast(node, inputs, lower);

  if (std::ranges::any_of(inputs, [](const auto& x) { return x && x->is_double(); })) {
    if (ScattersWithReduction(node)) {
      return Unsupported(
          "the type DOUBLE is not supported with a reduction; cast it to FLOAT first");
    }
    // Otherwise only an exponent or the like is a DOUBLE.
    if (!GivesDoubles(node, inputs)) return LowerRounded(node, inputs, lower);
    ASSIGN_OR_RETURN(std::optional<Operands> outputs, LowerKnown(node, inputs, lower));
    if (!outputs) {
      ASSIGN_OR_RETURN(outputs, LowerWhole(node, inputs, lower));
    }
    return outputs ? *std::move(outputs) : LowerRounded(node, inputs, lower);
  }
  ASSIGN_OR_RETURN(Operands outputs, lower(inputs));
  if (node.op == "Pow" && is_plain(inputs[0])) return outputs;
  for (std::optional<Operand>& output : outputs) {
    if (!output || builder_.dtype(output->value) != DType::kInt32) continue;
    ASSIGN_OR_RETURN(output->value, ToInt16(output->value));
    output->form = Form::kInt16;
  }
  return outputs;
}

absl::StatusOr<Operands> StandIns::LowerConstant(const Node& node, const Operands& inputs,
                                                 LowerAsIs lower) {
  ASSIGN_OR_RETURN(Operands outputs, lower(inputs));
  if (!outputs[0]) return outputs;
  const Value value = outputs[0]->value;
  if (builder_.constant(value) != nullptr || node.stands_for != StandsFor::kDouble) {
    return Operands{Stored(value, node.stands_for)};
  }
  // A ConstantOfShape that was too large to fold.
  const Tensor& element = std::get<Tensor>(node.attributes.at("value"));
  ASSIGN_OR_RETURN(Operand filled,
                   Rounded(Stored(builder_.Constant(element.Reshaped({})), node.stands_for)));
  ASSIGN_OR_RETURN(filled.value, builder_.Broadcast(filled.value, builder_.shape(value)));
  return Operands{filled};
}

absl::StatusOr<Operands> StandIns::LowerCast(const Node& node, Operands inputs, LowerAsIs lower) {
  const bool is_like = node.op == "CastLike";
  if (is_like ? inputs[1]->is_double() : node.stands_for == StandsFor::kDouble) {
    ASSIGN_OR_RETURN(const Operand result, ToDouble(*inputs[0]));
    return Operands{result};
  }
  if (inputs[0]->is_double()) {
    const auto to = node.attributes.find("to");
    ASSIGN_OR_RETURN(
        const DType dtype,
        is_like ? builder_.dtype(inputs[1]->value)
                : DTypeOf(to == node.attributes.end() ? 0 : std::get<int64_t>(to->second)));
    ASSIGN_OR_RETURN(inputs[0], FromDouble(*inputs[0], dtype));
  }
  ASSIGN_OR_RETURN(Operands outputs, lower(inputs));
  if (is_like ? inputs[1]->form != Form::kInt16 : node.stands_for != StandsFor::kInt16)
    return outputs;
  ASSIGN_OR_RETURN(const Value wrapped, ToInt16(outputs[0]->value));
  return Operands{Operand{wrapped, Form::kInt16}};
}

absl::StatusOr<Operand> StandIns::ToDouble(const Operand& x) {
  if (x.is_double()) return x;
  if (IsSmallConstant(x.value)) return Known(Widened(*builder_.constant(x.value)));
  const bool is_float = IsFloat(builder_.dtype(x.value));
  ASSIGN_OR_RETURN(const Value wide,
                   builder_.Convert(x.value, is_float ? DType::kFloat32 : DType::kInt64));
  if (!is_float) return Operand{wide, Form::kWholeDouble};
  return Operand{wide, Form::kRoundedDouble, {.is_from_integers = false}};
}

// A value that Cast then takes to `to`.
absl::StatusOr<Operand> StandIns::FromDouble(const Operand& x, DType to) {
  if (x.form == Form::kWholeDouble) return x;
  if (IsFloat(to) || to == DType::kBool) return Rounded(x);
  if (x.form == Form::kKnownDouble) {
    RETURN_IF_ERROR(builder_.tables().Spend(TableBudget::kPlainEntry * builder_.elements(x.value)));
    return Operand{builder_.Constant(Truncated(*builder_.constant(x.value)))};
  }
  if (!x.rounding.quotient_of.empty()) {
    ASSIGN_OR_RETURN(const Value whole, RoundedQuotient("Cast", x.rounding));
    return Operand{whole};
  }
  GuardRounding("Cast", {&x, 1}, x.value, builder_.graph(), guards_);
  return x;
}

Result StandIns::ToInt16(Value x) {
  if (guards_.BoundsOf(x).Within(INT16_MIN, INT16_MAX)) return x;
  const Result half = builder_.Scalar(-INT16_MIN, DType::kInt32);
  const Result range = builder_.Scalar(UINT16_MAX + 1, DType::kInt32);
  return builder_.Map(kSub, {builder_.Map(kMod, {builder_.Map(kAdd, {x, half}), range}), half});
}

StandIns::Attempt StandIns::LowerKnown(const Node& node, const Operands& inputs, LowerAsIs lower) {
  const auto is_known = [&](const std::optional<Operand>& x) {
    return !x || (IsSmallConstant(x->value) && (!x->is_double() || x->form == Form::kKnownDouble));
  };
  if (!std::ranges::all_of(inputs, is_known) || HasFloatAttribute(node)) return std::nullopt;
  if (node.op == "Range") return LowerKnownRange(inputs);
  if (node.op == "Clip") return LowerKnownClip(inputs);
  if (node.op.starts_with("Reduce")) return LowerKnownReduction(node, inputs, lower);
  if (OnlyMoves(node.op)) {
    ASSIGN_OR_RETURN(Operands outputs, lower(inputs));
    RETURN_IF_ERROR(SetForm(node, Form::kKnownDouble, builder_, outputs));
    const auto is_folded = [&](const auto& x) { return !x || builder_.constant(x->value); };
    return std::ranges::all_of(outputs, is_folded) ? std::optional(outputs) : std::nullopt;
  }

  return LowerKnownFunction(node.op, inputs);
}

StandIns::Attempt StandIns::LowerKnownFunction(std::string_view op, const Operands& inputs) {
  const DoubleFunction function = FunctionOnDoubles(op);
  if (function == nullptr) return std::nullopt;
  Dims shape;
  for (const auto& input : inputs) {
    if (!input) return std::nullopt;
    ASSIGN_OR_RETURN(shape, CommonShape(shape, builder_.shape(input->value)));
  }
  std::vector<Tensor> tensors;
  for (const auto& input : inputs) {
    ASSIGN_OR_RETURN(const Operand known, ToDouble(*input));
    ASSIGN_OR_RETURN(const Value all, builder_.Broadcast(known.value, shape));
    if (!IsSmallConstant(all)) return std::nullopt;
    RETURN_IF_ERROR(builder_.tables().Spend(TableBudget::kPlainEntry * builder_.elements(all)));
    tensors.push_back(*builder_.constant(all));
  }
  ASSIGN_OR_RETURN(const Operand result, Known(Evaluated(function, tensors)));
  if (!Compares(op)) return Operands{result};
  ASSIGN_OR_RETURN(const Value truth, builder_.Convert(result.value, DType::kBool));
  return Operands{Operand{truth}};
}

StandIns::Attempt StandIns::LowerKnownClip(const Operands& inputs) {
  std::optional result = Operands{inputs[0]};
  for (size_t i = 1; result && i < inputs.size(); ++i) {
    if (!inputs[i]) continue;
    ASSIGN_OR_RETURN(result,
                     LowerKnownFunction(i == 1 ? "Max" : "Min", {result->front(), inputs[i]}));
  }
  return result;
}

// To one value, as when the smaller of two scales is picked.
StandIns::Attempt StandIns::LowerKnownReduction(const Node& node, const Operands& inputs,
                                                LowerAsIs lower) {
  const DoubleFunction function = FunctionOnDoubles(node.op);
  const std::vector<double> values = DoublesIn(*builder_.constant(inputs[0]->value));
  if (function == nullptr || values.empty()) return std::nullopt;
  ASSIGN_OR_RETURN(const Operands shaped, lower(inputs));
  if (builder_.elements(shaped[0]->value) != 1) return std::nullopt;
  const double total = std::accumulate(values.begin() + 1, values.end(), values[0], function);
  ASSIGN_OR_RETURN(const Operand result,
                   Known(BitsOf(builder_.shape(shaped[0]->value), {&total, 1})));
  return Operands{result};
}

StandIns::Attempt StandIns::LowerKnownRange(const Operands& inputs) {
  std::vector<double> given;
  for (const auto& input : inputs) {
    if (!input || !input->is_double() || builder_.elements(input->value) != 1) return std::nullopt;
    given.push_back(DoublesIn(*builder_.constant(input->value))[0]);
  }
  const double start = given[0];
  const double delta = given[2];
  if (delta == 0) return std::nullopt;
  const double steps = std::max(std::ceil((given[1] - start) / delta), 0.0);
  RETURN_IF_ERROR(builder_.tables().Spend(steps));
  std::vector<double> values(static_cast<size_t>(steps));
  for (size_t i = 0; i < values.size(); ++i) values[i] = start + static_cast<double>(i) * delta;
  ASSIGN_OR_RETURN(const Operand result, Known(BitsOf({std::ssize(values)}, values)));
  return Operands{result};
}

StandIns::Attempt StandIns::LowerWhole(const Node& node, Operands inputs, LowerAsIs lower) {
  const std::string& op = node.op;
  const bool rounds = IsOneOf(op, "Ceil Floor Round");
  if (rounds && inputs[0]->form == Form::kWholeDouble) return Operands{inputs[0]};
  if (rounds && op != "Round" && !inputs[0]->rounding.quotient_of.empty()) {
    ASSIGN_OR_RETURN(const Value whole, RoundedQuotient(op, inputs[0]->rounding));
    return Operands{Operand{whole, Form::kWholeDouble}};
  }
  const bool stays_whole =
      OnlyMoves(op) ||
      IsOneOf(op,
              "Abs Add Clip CumSum Max Min Mod Mul Neg ReduceL1 ReduceMax ReduceMin "
              "ReduceSum Relu Sign Sub Sum TopK");
  if (HasFloatAttribute(node) || !(stays_whole || Compares(op) || IsOneOf(op, "ArgMax ArgMin"))) {
    return std::nullopt;
  }
  for (std::optional<Operand>& input : inputs) {
    if (!input || !input->is_double()) continue;
    const std::optional<Value> whole = AsWhole(*input);
    if (!whole) return std::nullopt;
    input->value = *whole;
  }
  ASSIGN_OR_RETURN(Operands outputs, lower(inputs));
  if (stays_whole) {
    RETURN_IF_ERROR(SetForm(node, Form::kWholeDouble, builder_, outputs));
  }
  if (op == "Mul" && !guards_.BoundsOf(outputs[0]->value).Within(-0x1p62, 0x1p62)) {
    guards_.Forbid(
        [a = inputs[0]->value, b = inputs[1]->value](Builder& builder) {
          const Result product = builder.Map(
              kMul, {builder.Convert(a, DType::kFloat32), builder.Convert(b, DType::kFloat32)});
          return builder.Map(kLess, {builder.Scalar(0x1p62), builder.Map(kAbs, {product})});
        },
        "DOUBLE is computed as INT64 here, in which a product overflows");
  }
  return outputs;
}

absl::StatusOr<Operands> StandIns::LowerRounded(const Node& node, Operands inputs,
                                                LowerAsIs lower) {
  std::vector<Value> quotient_of;
  if (node.op == "Div") {
    const std::optional<Value> dividend = AsWhole(*inputs[0]);
    const std::optional<Value> divisor = AsWhole(*inputs[1]);
    if (dividend && divisor) quotient_of = {*dividend, *divisor};
  }
  std::vector<Operand> doubles;
  for (std::optional<Operand>& input : inputs) {
    if (!input || !input->is_double()) continue;
    const bool was_known = input->form == Form::kKnownDouble;
    const Value given = input->value;
    ASSIGN_OR_RETURN(input, Rounded(*input));
    doubles.push_back(*input);
    // As a bound or a filler, infinity does as well as a huge number.
    if (!was_known || !IsOneOf(node.op, "Add Div Mul Sub") || builder_.elements(given) != 1)
      continue;
    const double exact = DoublesIn(*builder_.constant(given))[0];
    const bool vanishes = IsOneOf(node.op, "Div Mul") && !std::isnormal(static_cast<float>(exact));
    if (std::isnormal(exact) && (vanishes || std::isinf(static_cast<float>(exact)))) {
      return Unsupported("DOUBLE is computed as FP32 here, which cannot hold the constant ", exact);
    }
  }
  ASSIGN_OR_RETURN(Operands outputs, lower(inputs));
  if (!GivesDoubles(node, inputs)) return outputs;
  for (std::optional<Operand>& output : outputs) {
    if (!output || builder_.elements(output->value) == 0) continue;
    Rounding rounding = GuardRounding(node.op, doubles, output->value, builder_.graph(), guards_);
    if (!IsFloat(builder_.dtype(output->value))) continue;
    rounding.quotient_of = quotient_of;
    output = {output->value, Form::kRoundedDouble, std::move(rounding)};
  }
  return outputs;
}

absl::StatusOr<Operand> StandIns::Rounded(const Operand& x) {
  if (!x.is_double() || x.form == Form::kRoundedDouble) return x;
  Operand rounded{.form = Form::kRoundedDouble};
  if (x.form == Form::kWholeDouble) {
    ASSIGN_OR_RETURN(rounded.value, builder_.Convert(x.value, DType::kFloat32));
    rounded.rounding = {.places = 0, .wide_integers = {x.value}};
    return rounded;
  }
  if (const auto found = rounded_.find(x.value); found != rounded_.end()) return found->second;
  const Tensor& bits = *builder_.constant(x.value);
  const Tensor narrow = Narrowed(bits);
  const bool is_small = IsSmallConstant(x.value);
  rounded.value = builder_.Constant(narrow);
  if (is_small) rounded.rounding.places = BinaryPlaces(bits);
  if (!is_small || !std::ranges::equal(Widened(narrow).bytes(), bits.bytes())) {
    rounded.rounding.error = Rounding::Error::kRelative;
  }
  return rounded_[x.value] = rounded;
}

bool StandIns::IsSmallConstant(Value x) const {
  return builder_.constant(x) != nullptr && builder_.elements(x) <= kMaxKnownElements;
}

absl::StatusOr<Operand> StandIns::Known(Tensor bits) {
  RETURN_IF_ERROR(builder_.tables().Spend(TableBudget::kPlainEntry * bits.type().elements()));
  return Operand{builder_.Constant(std::move(bits)), Form::kKnownDouble};
}

std::optional<Value> StandIns::AsWhole(const Operand& x) {
  if (x.form == Form::kWholeDouble) return x.value;
  if (x.form != Form::kKnownDouble || !IsSmallConstant(x.value)) return std::nullopt;
  const auto [whole, is_new] = whole_.try_emplace(x.value);
  const Tensor& bits = *builder_.constant(x.value);
  if (is_new && BinaryPlaces(bits) == 0) whole->second = builder_.Constant(Truncated(bits));
  return whole->second;
}

// As Floor, Ceil or Cast rounds it.
Result StandIns::RoundedQuotient(std::string_view op, const Rounding& rounding) {
  const Value dividend = rounding.quotient_of[0];
  const Value divisor = rounding.quotient_of[1];
  RETURN_IF_ERROR(guards_.RequireDivisor(divisor));
  if (op == "Cast") return builder_.Map(kDiv, {dividend, divisor});
  // The remainder has the sign of what it is given to divide by.
  const Result by = op == "Floor" ? divisor : builder_.Map(kNeg, {divisor});
  const Result multiple = builder_.Map(kSub, {dividend, builder_.Map(kMod, {dividend, by})});
  return builder_.Map(kDiv, {multiple, divisor});
}

}  // namespace convlane::onnx
