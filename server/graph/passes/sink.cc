#include <algorithm>
#include <utility>
#include <vector>

#include "server/graph/passes/passes.h"
#include "server/graph/passes/rewriter.h"
#include "server/graph/strides.h"

namespace convlane::graph {
namespace {

// Enough for a DepthToSpace between Transposes; more would make long chains quadratic.
constexpr int kMaxViews = 5;
// How much a constant may be repeated to pass a Reshape: a block of 8x8.
constexpr int64_t kMaxRepeats = 64;

Dims WithRank(Dims shape, size_t rank) {
  shape.insert(shape.begin(), rank - shape.size(), 1);
  return shape;
}

bool DifferOnlyInOnes(Dims a, Dims b) {
  return std::equal(a.begin(), std::remove(a.begin(), a.end(), 1), b.begin(),
                    std::remove(b.begin(), b.end(), 1));
}

// `operand` broadcasts to `to`, which is `source` reshaped. Gives what broadcasts to `source` as
// the same elements, if that costs nothing at run time.
Maybe BeforeReshape(Rewriter& rewriter, Value operand, Value source, const Dims& to) {
  const Dims& from = rewriter.shape(source);
  const Dims given = WithRank(rewriter.shape(operand), to.size());
  Dims repeated = given;
  Dims shape = from;
  bool only_splits = true;
  // Through each shortest run of axes that holds as many elements on both sides.
  for (size_t i = 0, j = 0; i < to.size() && j < from.size();) {
    if (to[i] == 1 || from[j] == 1) {
      ++(to[i] == 1 ? i : j);
      continue;
    }
    const size_t first_i = i;
    const size_t first_j = j;
    for (int64_t a = to[i++], b = from[j++]; a != b;) a < b ? a *= to[i++] : b *= from[j++];
    only_splits &= i == first_i + 1;
    if (Product(std::span(given).subspan(first_i, i - first_i)) == 1) {
      std::fill(shape.begin() + first_j, shape.begin() + j, 1);
    } else {
      std::copy(to.begin() + first_i, to.begin() + i, repeated.begin() + first_i);
    }
  }
  if (repeated != given) {
    if (!rewriter.constant(operand) || Product(repeated) > kMaxRepeats * Product(given)) return {};
    return rewriter.Reshaped(rewriter.BroadcastTo(operand, repeated), shape);
  }
  const auto reshape = rewriter.MadeBy<Reshape>(operand);
  const bool cancels = DifferOnlyInOnes(rewriter.shape(reshape ? reshape.input() : operand), shape);
  // Strides can always split an axis, so an upsampled operand is read with no copy.
  const bool upsamples = only_splits && rewriter.MadeBy<Broadcast>(source);
  if (!rewriter.constant(operand) && !cancels && !upsamples) return std::nullopt;
  return rewriter.Reshaped(operand, shape);
}

// An element-wise operation on its way up through the views of its inputs.
class Riser {
 public:
  Riser(Rewriter& rewriter, const Draft& draft)
      : rewriter_(rewriter), inputs_(draft.inputs), shape_(draft.type.shape()) {}

  Maybe Apply(const Op& op, DType dtype) && {
    while (passed_.size() < kMaxViews && Rise()) {
    }
    if (passed_.empty()) return std::nullopt;
    Maybe value = rewriter_.Apply(op, {inputs_.begin(), inputs_.end()}, dtype);
    for (auto view = passed_.rbegin(); view != passed_.rend(); ++view) {
      const auto* transpose = As<Transpose>((*view)->action);
      value = transpose ? rewriter_.Transposed(value, transpose->order)
                        : rewriter_.Reshaped(value, rewriter_.shape((*view)->outputs[0]));
    }
    return value;
  }

 private:
  // Towards the operation that is ready last, which is the one to fuse with.
  bool Rise() {
    const auto depth = [&](Value input) {
      return rewriter_.shape(input) == shape_ ? rewriter_.depth(input) : -1;
    };
    const int deepest = std::max(0, depth(std::ranges::max(inputs_, {}, depth)));
    for (const Value input : inputs_) {
      if (depth(input) != deepest) continue;
      const bool is_shared = is_shared_ || !rewriter_.HasOneUse(input);
      bool rose = false;
      if (const auto transpose = rewriter_.MadeBy<Transpose>(input)) {
        rose = Pass(*transpose.node, [&](Value operand) {
          const Dims shape = WithRank(rewriter_.shape(operand), shape_.size());
          return rewriter_.Transposed(rewriter_.Reshaped(operand, shape),
                                      InverseOrder(transpose->order));
        });
      } else if (const auto reshape = rewriter_.MadeBy<Reshape>(input)) {
        // A Reshape may copy, and one with other readers would then do it twice.
        if (is_shared && !DifferOnlyInOnes(rewriter_.shape(reshape.input()), shape_)) continue;
        rose = Pass(*reshape.node, [&](Value operand) {
          return BeforeReshape(rewriter_, operand, reshape.input(), shape_);
        });
      }
      if (!rose) continue;
      is_shared_ = is_shared;
      return true;
    }
    return false;
  }

  bool Pass(const Node& view, absl::FunctionRef<Maybe(Value)> undo) {
    std::vector<Value> inputs;
    for (const Value input : inputs_) {
      const Maybe undone = undo(input);
      if (!undone) return false;
      inputs.push_back(*undone);
    }
    inputs_ = std::move(inputs);
    shape_ = rewriter_.shape(view.inputs[0]);
    passed_.push_back(&view);
    return true;
  }

  Rewriter& rewriter_;
  std::vector<Value> inputs_;
  Dims shape_;
  std::vector<const Node*> passed_;
  bool is_shared_ = false;
};

Maybe SinkPastSlice(Rewriter& rewriter, const Draft& draft, const Slice& slice) {
  const auto transpose = rewriter.MadeBy<Transpose>(draft.inputs[0]);
  if (!transpose) return std::nullopt;
  const Maybe sliced = rewriter.Sliced(transpose.input(), transpose->order[slice.axis], slice.start,
                                       draft.type.dim(slice.axis), slice.step);
  return rewriter.Transposed(sliced, transpose->order);
}

Maybe SinkPastConcat(Rewriter& rewriter, const Draft& draft, int axis) {
  const Dims* order = nullptr;
  for (const Value part : draft.inputs) {
    if (rewriter.constant(part)) continue;
    const auto transpose = rewriter.MadeBy<Transpose>(part);
    if (!transpose || (order && *order != transpose->order)) return std::nullopt;
    order = &transpose->order;
  }
  if (!order) return std::nullopt;
  std::vector<Maybe> parts;
  for (const Value part : draft.inputs) {
    parts.push_back(rewriter.Transposed(part, InverseOrder(*order)));
  }
  return rewriter.Transposed(rewriter.Concatenated(parts, (*order)[axis]), *order);
}

Maybe Sink(Rewriter& rewriter, Draft& draft) {
  if (const auto* slice = draft.as<Slice>()) return SinkPastSlice(rewriter, draft, *slice);
  if (const auto* concat = draft.as<Concat>()) return SinkPastConcat(rewriter, draft, concat->axis);
  if (!draft.as<Elementwise>() && !draft.as<Copy>()) return std::nullopt;
  return Riser(rewriter, draft).Apply(*draft.as<Op>(), draft.type.dtype());
}

}  // namespace

absl::StatusOr<Graph> SinkViews(const Graph& graph) { return Rewriter::Run(graph, Sink); }

}  // namespace convlane::graph
