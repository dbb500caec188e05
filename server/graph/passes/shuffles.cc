// Window attention moves whole rows (see rows.h) about, through a chain of views that takes several
// copies. Such a shuffle commutes with whatever treats each row alike, so it can be one Gather, at
// a place where it keeps nothing from fusing.
#include <algorithm>
#include <numeric>
#include <ranges>
#include <vector>

#include "server/graph/passes/passes.h"
#include "server/graph/passes/rewriter.h"
#include "server/graph/passes/rows.h"
#include "server/graph/strides.h"

namespace convlane::graph {
namespace {

// A shifted window takes about ten views. With no limits, long chains would be quadratic.
constexpr size_t kMaxViews = 24;
constexpr int kMaxClimb = 8;

int LastAxis(const Rewriter& rewriter, Value value) { return rewriter.type(value).rank() - 1; }

// Whether the node that makes `value` only moves whole rows.
bool MovesRows(const Rewriter& rewriter, Value value) {
  const int last = LastAxis(rewriter, value);
  if (last < 0) return false;
  if (const auto reshape = rewriter.MadeBy<Reshape>(value)) {
    const Dims& from = rewriter.shape(reshape.input());
    return !from.empty() && from.back() == rewriter.shape(value).back();
  }
  if (const auto each = rewriter.MadeBy<Transpose>(value)) return each->order.back() == last;
  if (const auto slice = rewriter.MadeBy<Slice>(value)) return slice->axis != last;
  const auto concat = rewriter.MadeBy<Concat>(value);
  return concat && concat->axis != last;
}

// The views that make a value out of the rows of one source.
class Shuffle {
 public:
  // Nothing unless they need a copy, and alone read the source and one another.
  static std::optional<Shuffle> Of(const Rewriter& rewriter, Value value) {
    Shuffle shuffle;
    if (!shuffle.Trace(rewriter, value) || !shuffle.copies_ ||
        rewriter.type(shuffle.source()).elements() != rewriter.type(value).elements()) {
      return std::nullopt;
    }
    const auto is_private = [&](const auto& each) {
      return rewriter.UseCount(each.first) <= each.second;
    };
    return std::ranges::all_of(shuffle.reads_, is_private) ? std::optional(shuffle) : std::nullopt;
  }

  Value source() const { return *source_; }

  // [rows, 1]: the source's row for each of the result's. The same views of 0, 1, 2... give them.
  Maybe Indices(Rewriter& rewriter) const {
    const auto rows_of = [&](Value value) {
      Dims shape = rewriter.shape(value);
      shape.back() = 1;
      return shape;
    };
    Tensor counting(*TensorType::Make(DType::kInt32, rows_of(source())));
    const std::span<int32_t> numbers = counting.mutable_values<int32_t>();
    std::iota(numbers.begin(), numbers.end(), 0);
    const int64_t rows = std::ssize(numbers);
    absl::flat_hash_map<Value, Maybe> twins = {{source(), rewriter.Constant(std::move(counting))}};
    for (const Node* view : views_) {
      std::vector<Maybe> inputs;
      for (const Value input : view->inputs) inputs.push_back(twins[input]);
      twins[view->outputs[0]] = rewriter.TryAdd(view->action, inputs, rows_of(view->outputs[0]));
    }
    const Maybe indices = rewriter.Reshaped(twins[views_.back()->outputs[0]], {rows, 1});
    return indices && rewriter.constant(*indices) ? indices : std::nullopt;
  }

 private:
  bool Trace(const Rewriter& rewriter, Value value) {
    if (++reads_[value] > 1) return true;
    if (!MovesRows(rewriter, value)) return !std::exchange(source_, value);
    if (reads_.size() > kMaxViews) return false;
    const Node& node = *rewriter.producer(value);
    for (const Value input : node.inputs) {
      if (!Trace(rewriter, input)) return false;
    }
    views_.push_back(&node);
    const auto transpose = rewriter.MadeBy<Transpose>(node.inputs[0]);
    if (transpose && As<Reshape>(node.action)) {
      const View view = View::Dense(rewriter.type(transpose.input())).Transposed(transpose->order);
      copies_ |= !view.Reshaped(rewriter.shape(value));
    }
    copies_ |= As<Concat>(node.action) != nullptr;
    return true;
  }

  Maybe source_;
  std::vector<const Node*> views_;  // Each after those that it reads.
  absl::flat_hash_map<Value, int> reads_;
  bool copies_ = false;
};

// A node that makes each row of its result from one row of `rows`.
struct RowStep {
  const Node* node = nullptr;  // A Conv stands for the Transposes around it too.
  Value rows{};
};

std::optional<RowStep> StepOverProduct(const Rewriter& rewriter, Value value) {
  const auto after = rewriter.MadeBy<Transpose>(value);
  if (!after || after->order.back() != 1) return std::nullopt;
  const auto conv = rewriter.MadeOnlyFor<Conv>(after.input());
  if (!conv || conv->groups != 1 || conv->residual != Conv::Residual::kNone ||
      conv->activation.kind != Activation::Kind::kNone) {
    return std::nullopt;
  }
  const auto before = rewriter.MadeOnlyFor<Transpose>(conv.input());
  const bool is_pointwise = std::ranges::all_of(conv->windows, [](const Window& window) {
    return window.taps() == 1 && window.stride() == 1 && window.in() == window.out();
  });
  // Longer rows would take longer to move.
  if (!before || !is_pointwise || before->order != InverseOrder(after->order) ||
      rewriter.shape(before.input()).back() > rewriter.shape(value).back()) {
    return std::nullopt;
  }
  return RowStep{conv.node, before.input()};
}

std::optional<RowStep> StepBack(const Rewriter& rewriter, Value value) {
  const Node* node = rewriter.producer(value);
  if (!node) return std::nullopt;
  if (As<Reshape>(node->action) && MovesRows(rewriter, value))
    return RowStep{node, node->inputs[0]};
  const auto* normalize = As<Normalize>(node->action);
  if (normalize ? normalize->axes != Dims{LastAxis(rewriter, value)}
                : !As<Elementwise>(node->action)) {
    return StepOverProduct(rewriter, value);
  }
  std::optional<RowStep> step;
  for (const Value input : node->inputs) {
    const TensorType& type = rewriter.type(input);
    if (type.rank() == 0 || type.elements() == type.shape().back()) continue;  // For every row.
    if (step || type.shape() != rewriter.shape(value)) return std::nullopt;
    step = {node, input};
  }
  return step;
}

// The step on other rows, in any shape.
Maybe Repeat(Rewriter& rewriter, const RowStep& step, Maybe rows) {
  const Node& node = *step.node;
  if (!rows || As<Reshape>(node.action)) return rows;
  rewriter.NameAfter(node);
  const DType dtype = rewriter.type(node.outputs[0]).dtype();
  if (As<Conv>(node.action)) {
    return ProductOfRows(rewriter, rows, node.inputs[Conv::kWeights], node.inputs[Conv::kBias],
                         dtype);
  }
  std::vector<Maybe> inputs;
  for (const Value input : node.inputs) {
    inputs.push_back(
        input == step.rows ? rows : rewriter.Reshaped(input, {rewriter.type(input).elements()}));
  }
  Op op = *As<Op>(node.action);
  if (auto* normalize = std::get_if<Normalize>(&op)) normalize->axes = {LastAxis(rewriter, *rows)};
  return rewriter.Apply(op, inputs, dtype);
}

// `value`, if it is a shuffle of a normalisation or of a product, with a Gather before those.
Maybe Hoisted(Rewriter& rewriter, Value value) {
  const std::optional<Shuffle> shuffle = Shuffle::Of(rewriter, value);
  if (!shuffle) return std::nullopt;
  std::vector<RowStep> steps;
  Value top = shuffle->source();
  for (bool arrived = false; !arrived;) {
    const std::optional<RowStep> step = StepBack(rewriter, top);
    if (!step || steps.size() == kMaxClimb || (!steps.empty() && !rewriter.HasOneUse(top))) {
      return std::nullopt;
    }
    steps.push_back(*step);
    top = step->rows;
    arrived = As<Conv>(step->node->action) || As<Normalize>(step->node->action);
  }

  Dims shape = rewriter.shape(value);
  shape.back() = rewriter.shape(top).back();
  const Dims matrix = {Product(shape) / shape.back(), shape.back()};
  const Maybe indices = shuffle->Indices(rewriter);
  Maybe rows =
      rewriter.Reshaped(rewriter.Apply(Gather{}, {rewriter.Reshaped(top, matrix), indices}), shape);
  for (const RowStep& step : steps | std::views::reverse) rows = Repeat(rewriter, step, rows);
  return rows;
}

// A shuffle ends at an element-wise operation, or at the Transpose before a product.
Maybe Hoist(Rewriter& rewriter, Draft& draft) {
  const auto* transpose = draft.as<Transpose>();
  if (transpose ? transpose->order.back() == draft.type.rank() - 1 : !draft.as<Elementwise>()) {
    return std::nullopt;
  }
  for (Value& input : draft.inputs) input = Hoisted(rewriter, input).value_or(input);
  rewriter.NameAfter(draft.source);
  return std::nullopt;
}

}  // namespace

absl::StatusOr<Graph> HoistShuffles(const Graph& graph) { return Rewriter::Run(graph, Hoist); }

}  // namespace convlane::graph
