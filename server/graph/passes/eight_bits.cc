// A quantised graph arrives in floats, with each rounding spelled out. This pass keeps, for every
// value that is a function of one tensor of codes, that function's 256 results. A chain of such
// functions is then at most one step, and a convolution can read the codes themselves.
//
// Each value is still given a node that makes it, which dies if all its readers take the codes.
#include "kernels/ops/primitives/eight_bits.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <vector>

#include "kernels/ops/formulas.h"
#include "server/graph/passes/integer_weights.h"
#include "server/graph/passes/passes.h"
#include "server/graph/passes/rewriter.h"

namespace convlane::graph {
namespace {

using enum Function;
using Table = std::array<float, kCodeCount>;

constexpr float kLastCode = kCodeCount - 1;
constexpr int64_t kMostTerms = INT32_MAX / (255 * 128);  // Of a sum that INT32 always holds.
constexpr int kMostMoves = 6;                            // That a quantisation is put ahead of.

// A value whose elements are table[codes].
struct Coded {
  Value codes{};
  Table table{};
};

// A value whose elements are codes - zero, where `zero` is one code that comes at run time.
struct Centred {
  Value codes{};
  Value zero{};
};

bool IsByte(DType dtype) { return dtype == DType::kUint8 || dtype == DType::kInt8; }

// What a value of that type is less than its code.
float OffsetOf(DType dtype) { return dtype == DType::kInt8 ? 128 : 0; }

Table Ramp(float first = 0) {
  Table table;
  std::iota(table.begin(), table.end(), first);
  return table;
}

// If the table is a straight line, to FP32's rounding, that is 0 at one of the codes.
std::optional<Grid> GridOf(const Table& table) {
  const float scale = (table.back() - table.front()) / kLastCode;
  const float zero = std::nearbyint(-table.front() / scale);
  const float slack = 1e-4F * std::abs(scale);
  bool fits = zero >= 0 && zero <= kLastCode;
  for (int code = 0; fits && code < kCodeCount; ++code) {
    fits = std::abs((static_cast<float>(code) - zero) * scale - table[code]) <= slack;
  }
  return fits ? std::optional(Grid{scale, zero}) : std::nullopt;
}

// Whether each element of the result is one of an input's, picked by place or by order.
bool Moves(const Action& action) {
  const auto* pool = As<Pool>(action);
  return !As<Op>(action) || (pool && pool->kind == Pool::Kind::kMax);
}

class Coder {
 public:
  explicit Coder(int weight_bits) : weight_bits_(weight_bits) {}

  Maybe operator()(Rewriter& rewriter, const Draft& draft) {
    rewriter_ = &rewriter;
    if (const auto* conv = draft.as<Conv>()) return AsIntegerConv(*conv, draft);
    if (Moves(draft.source.action)) return Move(draft);
    if (!draft.as<Elementwise>() && !draft.as<Copy>()) return std::nullopt;
    if (const std::optional<Coded> coded = Tabulate(draft)) return Record(*coded, draft);
    return draft.as<Copy>() ? AsQuantization(draft) : AsCentring(draft);
  }

 private:
  Maybe AddAsIs(const Draft& draft) {
    return rewriter_->TryAdd(draft.source.action, {draft.inputs.begin(), draft.inputs.end()},
                             draft.type.shape(), draft.type.dtype());
  }

  Maybe Constant(std::span<const float> values, DType dtype) {
    const Value floats = rewriter_->Constant(Tensor::Floats({std::ssize(values)}, values));
    return rewriter_->Converted(floats, dtype);
  }

  Maybe MulAdd(Maybe x, float factor, Maybe term, DType result, const Activation& activation = {}) {
    return rewriter_->Apply(Elementwise{kMulAdd, activation}, {x, rewriter_->Number(factor), term},
                            result);
  }

  std::optional<Coded> CodedOf(Value value) {
    if (const auto found = coded_.find(value); found != coded_.end()) return found->second;
    const DType dtype = rewriter_->type(value).dtype();
    if (!IsByte(dtype) || rewriter_->constant(value)) return std::nullopt;
    if (dtype == DType::kUint8) return Coded{value, Ramp()};
    const Maybe codes = MulAdd(rewriter_->Converted(value, DType::kFloat32), 1,
                               rewriter_->Number(OffsetOf(dtype)), DType::kUint8);
    return codes ? std::optional(Coded{*codes, Ramp(-OffsetOf(dtype))}) : std::nullopt;
  }

  // The same value from the codes before a lookup, if its own come from one.
  Coded BeforeLookup(const Coded& coded) const {
    const auto lookup = rewriter_->MadeBy<Gather>(coded.codes);
    if (!lookup || !IsLookup(*lookup.action)) return coded;
    Coded earlier{lookup.input()};
    std::ranges::transform(rewriter_->constant(lookup.input(1))->values<uint8_t>(),
                           earlier.table.begin(), [&](uint8_t code) { return coded.table[code]; });
    return earlier;
  }

  // For a table of codes.
  Maybe LookUp(const Coded& given) {
    if (given.table == Ramp()) return given.codes;
    const Coded coded = BeforeLookup(given);
    if (coded.table == Ramp()) return coded.codes;
    return rewriter_->Apply(kLookup, {coded.codes, Constant(coded.table, DType::kUint8)});
  }

  // Makes the draft's value, from the codes where that takes one step, and remembers its table.
  Maybe Record(Coded coded, const Draft& draft) {
    const DType dtype = draft.type.dtype();
    if (IsByte(dtype)) {
      for (float& value : coded.table) value += OffsetOf(dtype);
      const Maybe codes = LookUp(coded);
      if (!codes || dtype == DType::kUint8) return codes;
      coded = {*codes, Ramp(-OffsetOf(dtype))};
    }
    Maybe value;
    if (const std::optional<Grid> grid = GridOf(coded.table)) {
      const Value shift = rewriter_->Number(-grid->zero * grid->scale);
      value = rewriter_->Converted(MulAdd(coded.codes, grid->scale, shift, DType::kFloat32), dtype);
    } else {
      value = AddAsIs(draft);
    }
    if (value) coded_.emplace(*value, coded);
    return value;
  }

  // Runs an element-wise draft on the tables of its inputs, if all but numbers share their codes.
  std::optional<Coded> Tabulate(const Draft& draft) {
    if (!IsFloat(draft.type.dtype()) && !IsByte(draft.type.dtype())) return std::nullopt;
    std::vector<Coded> operands;
    for (const Value input : draft.inputs) {
      if (rewriter_->constant(input) && rewriter_->type(input).elements() == 1) continue;
      const std::optional<Coded> coded = CodedOf(input);
      if (!coded || rewriter_->shape(input) != draft.type.shape()) return std::nullopt;
      operands.push_back(*coded);
    }
    const auto share_codes = [&] {
      return !operands.empty() &&
             std::ranges::count(operands, operands[0].codes, &Coded::codes) == std::ssize(operands);
    };
    if (!share_codes()) {
      for (Coded& operand : operands) operand = BeforeLookup(operand);
      if (!share_codes()) return std::nullopt;
    }
    std::vector<Maybe> tables;
    auto operand = operands.begin();
    for (const Value input : draft.inputs) {
      tables.push_back(rewriter_->constant(input)
                           ? rewriter_->Reshaped(input, {})
                           : Constant((operand++)->table, rewriter_->type(input).dtype()));
    }
    const Maybe folded = rewriter_->Apply(*draft.as<Op>(), tables, draft.type.dtype());
    if (!folded || !rewriter_->constant(*folded)) return std::nullopt;
    Coded result{operands[0].codes};
    std::ranges::copy(rewriter_->constant(*folded)->ToFloats(), result.table.begin());
    return result;
  }

  // Moves the codes in place of the values.
  Maybe Move(const Draft& draft) {
    const Action& action = draft.source.action;
    if (const auto found = centred_.find(draft.inputs[0]); found != centred_.end()) {
      const Centred centred = found->second;
      if (draft.as<Op>() || draft.as<Concat>()) return std::nullopt;
      const Maybe codes = rewriter_->TryAdd(action, {centred.codes}, draft.type.shape());
      const Maybe value = AddAsIs(draft);
      if (codes && value) centred_.emplace(*value, Centred{*codes, centred.zero});
      return value;
    }
    std::vector<Maybe> codes;
    const Table* table = nullptr;
    for (const Value input : draft.inputs) {
      const auto found = coded_.find(input);
      if (found == coded_.end() || (table && *table != found->second.table)) return std::nullopt;
      table = &found->second.table;
      codes.emplace_back(found->second.codes);
    }
    const std::optional<Grid> grid = GridOf(*table);
    if (!grid || grid->scale < 0) return std::nullopt;
    const Maybe moved = rewriter_->TryAdd(action, codes, draft.type.shape());
    return moved ? Record({*moved, *table}, draft) : std::nullopt;
  }

  Maybe AsCentring(const Draft& draft) {
    const auto* op = draft.as<Elementwise>();
    if (op->function != kSub || op->activation != Activation()) return std::nullopt;
    const auto x = coded_.find(draft.inputs[0]);
    const auto zero = coded_.find(draft.inputs[1]);
    if (x == coded_.end() || zero == coded_.end() || x->second.table != Ramp() ||
        zero->second.table != Ramp() || rewriter_->type(draft.inputs[1]).elements() != 1 ||
        rewriter_->shape(draft.inputs[0]) != draft.type.shape()) {
      return std::nullopt;
    }
    const Maybe value = AddAsIs(draft);
    if (value) centred_.emplace(*value, Centred{x->second.codes, zero->second.codes});
    return value;
  }

  // Copy(Add(Round(Div(x, scale)), zero)). Fusion may have folded the Div into what makes x.
  Maybe AsQuantization(const Draft& draft) {
    const DType dtype = draft.type.dtype();
    const auto sum = rewriter_->Call(draft.inputs[0], kAdd);
    if (!IsByte(dtype) || !sum) return std::nullopt;
    const auto round = rewriter_->Call(sum.input(), kRound);
    const std::optional<float> zero = rewriter_->Scalar(sum.input(1));
    if (!round || !zero || *zero != std::nearbyint(*zero)) return std::nullopt;
    Value x = round.input();
    Grid grid{.zero = *zero + OffsetOf(dtype)};
    if (const auto quotient = rewriter_->Call(x, kDiv)) {
      const float scale = rewriter_->Scalar(quotient.input(1)).value_or(0);
      if (scale > 0 && std::isnormal(scale))
        std::tie(x, grid.scale) = std::pair(quotient.input(), scale);
    }
    if (grid.zero < 0 || grid.zero > kLastCode || rewriter_->shape(x) != draft.type.shape())
      return {};
    const Maybe codes = Quantized(x, grid, kMostMoves, draft.source);
    return codes ? Record({*codes, Ramp(-OffsetOf(dtype))}, draft) : std::nullopt;
  }

  // The codes of x, made as early as they can be. New nodes are named after `subject`.
  Maybe Quantized(Value x, const Grid& grid, int moves_left, const Node& subject) {
    if (const auto found = coded_.find(x); found != coded_.end()) {
      Coded coded = found->second;
      for (float& value : coded.table) {
        value = Saturate<uint8_t>(std::nearbyint(value / grid.scale) + grid.zero, false);
      }
      return LookUp(coded);
    }
    if (const Node* node = rewriter_->producer(x); node && rewriter_->HasOneUse(x)) {
      rewriter_->NameAfter(*node);
      const Maybe codes = QuantizedBy(*node, grid, moves_left);
      rewriter_->NameAfter(subject);
      if (codes) return codes;
    }
    const Value zero = rewriter_->Number(grid.zero);
    // An odd zero point would turn ties the other way if it were added first.
    if (static_cast<int>(grid.zero) % 2 == 0) return MulAdd(x, 1 / grid.scale, zero, DType::kUint8);
    const Maybe steps = rewriter_->Apply(Elementwise{kDiv}, {x, rewriter_->Number(grid.scale)});
    return MulAdd(rewriter_->Apply(Elementwise{kRound}, {steps}), 1, zero, DType::kUint8);
  }

  // A node like this one that gives codes, if there is one.
  Maybe QuantizedBy(const Node& node, const Grid& grid, int moves_left) {
    std::vector<Maybe> inputs(node.inputs.begin(), node.inputs.end());
    if (Moves(node.action) && moves_left > 0) {
      for (Maybe& input : inputs) input = Quantized(*input, grid, moves_left - 1, node);
      return rewriter_->TryAdd(node.action, inputs, rewriter_->shape(node.outputs[0]));
    }
    if (const auto* op = As<Elementwise>(node.action)) return QuantizedSum(*op, node, grid);
    const auto* conv = As<Conv>(node.action);
    if (!conv || rewriter_->type(node.inputs[Conv::kX]).dtype() != DType::kUint8) return {};
    const IntegerConvInputs places(*conv);
    inputs[places.result_scale] = Constant({&grid.scale, 1}, DType::kFloat32);
    inputs[places.result_zero] = Constant({&grid.zero, 1}, DType::kInt32);
    return rewriter_->Apply(*conv, inputs, DType::kUint8);
  }

  Maybe QuantizedSum(const Elementwise& op, const Node& node, const Grid& grid) {
    const bool rectifies = op.activation.kind == Activation::Kind::kRelu;
    if (op.function != kAdd || (!rectifies && op.activation != Activation())) return std::nullopt;
    std::array<Value, 2> codes{};
    std::array<float, 2> factors{};
    float shift = grid.zero;
    for (const int side : {0, 1}) {
      const auto found = coded_.find(node.inputs[side]);
      const auto term = found == coded_.end() ? std::nullopt : GridOf(found->second.table);
      if (!term) return std::nullopt;
      codes[side] = found->second.codes;
      factors[side] = term->scale / grid.scale;
      shift -= term->zero * factors[side];
    }
    const Maybe first = MulAdd(codes[0], factors[0], rewriter_->Number(shift), DType::kFloat32);
    const Activation floor = {Activation::Kind::kClip, grid.zero, kLastCode};
    return MulAdd(codes[1], factors[1], first, DType::kUint8,
                  rectifies && grid.zero > 0 ? floor : Activation());
  }

  Maybe AsIntegerConv(const Conv& conv, const Draft& draft) {
    std::vector<Maybe> inputs(draft.inputs.begin(), draft.inputs.end());
    float x_scale = 1;
    Maybe x_zero;
    if (const auto found = centred_.find(draft.inputs[Conv::kX]); found != centred_.end()) {
      inputs[Conv::kX] = found->second.codes;
      x_zero = rewriter_->Reshaped(rewriter_->Converted(found->second.zero, DType::kInt32), {1});
    } else {
      const auto coded = coded_.find(draft.inputs[Conv::kX]);
      const auto grid = coded == coded_.end() ? std::nullopt : GridOf(coded->second.table);
      if (!grid) return std::nullopt;
      inputs[Conv::kX] = coded->second.codes;
      x_scale = grid->scale;
      if (grid->zero != 0) x_zero = Constant({&grid->zero, 1}, DType::kInt32);
    }
    const Tensor& given = *rewriter_->constant(draft.inputs[Conv::kWeights]);
    if (given.type().elements() / given.shape()[0] > kMostTerms) return std::nullopt;
    std::optional<IntegerWeights> weights = AsIntegers(given, weight_bits_);
    if (!weights) return std::nullopt;
    for (float& step : weights->steps) step *= x_scale;
    inputs[Conv::kWeights] = rewriter_->Constant(std::move(weights->whole));
    const Grid plain;
    inputs.insert(inputs.end(), {Constant(weights->steps, DType::kFloat32),
                                 Constant({&plain.scale, 1}, DType::kFloat32),
                                 Constant({&plain.zero, 1}, DType::kInt32)});
    if (x_zero) inputs.push_back(x_zero);
    return rewriter_->Converted(rewriter_->Apply(conv, inputs, DType::kFloat32),
                                draft.type.dtype());
  }

  const int weight_bits_;
  Rewriter* rewriter_ = nullptr;
  absl::flat_hash_map<Value, Coded> coded_;
  absl::flat_hash_map<Value, Centred> centred_;
};

}  // namespace

bool IsQuantized(const Graph& graph) {
  return std::ranges::any_of(graph.nodes(), [](const Node& node) {
    const auto* op = As<Elementwise>(node.action);
    return op && op->function == kRound;
  });
}

absl::StatusOr<Graph> UseEightBits(const Graph& graph, int weight_bits) {
  Coder coder(weight_bits);
  return Rewriter::Run(graph,
                       [&](Rewriter& rewriter, Draft& draft) { return coder(rewriter, draft); });
}

}  // namespace convlane::graph
