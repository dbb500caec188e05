// The walk goes back from the second product: through a guard against NaN to the softmax, and
// through scales, biases, masks and Reshapes to the first product.
#include "server/graph/passes/attention.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "kernels/ops/arithmetic.h"
#include "kernels/ops/view.h"

namespace convlane::graph {
namespace {

using enum Function;

constexpr int kMaxSteps = 8;  // Of any walk. An addition leads two ways, so this bounds the search.
// A mask this low takes the place of a score, whether it is added or selected.
constexpr float kSwampingMask = -1e30F;

Dims BatchAxes(const Dims& shape) { return {shape.begin(), shape.end() - 2}; }

Dims Matrices(Dims batch, int64_t rows, int64_t columns) {
  batch.insert(batch.end(), {rows, columns});
  return batch;
}

Dims LastTwoSwapped(size_t rank) {
  Dims order(rank);
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[rank - 2], order[rank - 1]);
  return order;
}

// For a tensor of shape `given` that broadcasts to `from`: the shape in which it broadcasts to the
// same elements, once those are reshaped to `to`.
std::optional<Dims> BroadcastShapeIn(const Dims& given, const Dims& from, Dims to) {
  const std::optional<View> view =
      View::Dense(*TensorType::Make(DType::kFloat32, given)).BroadcastTo(from).Reshaped(to);
  if (!view) return std::nullopt;
  for (size_t axis = 0; axis < to.size(); ++axis) {
    if (view->strides[axis] == 0) to[axis] = 1;
  }
  return to;
}

// `factor` times `value`, which is added to the scores where they have the shape `within`.
struct Term {
  Value value{};
  Dims within;
  float factor = 1;
};

// scale * left * right + the terms.
struct Scores {
  Value left{};
  Value right{};
  Dims shape;
  float scale = 1;
  std::vector<Term> terms;
};

class Matcher {
 public:
  explicit Matcher(Rewriter& rewriter) : rewriter_(rewriter) {}

  // weights * values, in the shape that `weights` gives its batch axes.
  Maybe Weigh(Value weights, Value values, DType dtype) {
    const Dims& shape = rewriter_.shape(weights);
    const Value shares = Unwrapped(Unguarded(Unwrapped(weights)));
    const auto softmax = rewriter_.MadeBy<Softmax>(shares);
    if (!softmax || softmax->log || softmax->axis + 1 != rewriter_.type(shares).rank() ||
        rewriter_.shape(shares).back() != shape.back()) {
      return std::nullopt;
    }
    const std::optional<Scores> scores = Trace(softmax.input(), kMaxSteps);
    if (!scores || !EndsAlike(scores->shape, shape)) return std::nullopt;

    // A mask for each window may part the batch axes further than the products do.
    std::vector<Dims> candidates = {scores->shape};
    for (const Term& term : scores->terms) {
      if (EndsAlike(term.within, shape)) candidates.push_back(term.within);
    }
    const auto fits = [&](const Dims& candidate) {
      return std::ranges::all_of(scores->terms, [&](const Term& term) {
        return BroadcastShapeIn(rewriter_.shape(term.value), term.within, candidate).has_value();
      });
    };
    const auto fitting = std::ranges::find_if(candidates, fits);
    const Maybe result = Attend(*scores, fitting == candidates.end() ? scores->shape : *fitting,
                                values, BatchAxes(shape), dtype);
    return rewriter_.Reshaped(
        result, Matrices(BatchAxes(shape), shape.end()[-2], rewriter_.shape(values).back()));
  }

 private:
  static bool EndsAlike(const Dims& a, const Dims& b) {
    return a.size() >= 2 && b.size() >= 2 && std::equal(a.end() - 2, a.end(), b.end() - 2);
  }

  // The input of a Reshape, or of a conversion between floats.
  Maybe Wrapped(Value value) const {
    if (const auto reshape = rewriter_.MadeBy<Reshape>(value)) return reshape.input();
    const auto copy = rewriter_.MadeBy<Copy>(value);
    return copy && IsFloat(rewriter_.type(copy.input()).dtype()) ? Maybe(copy.input()) : Maybe();
  }

  Value Unwrapped(Value value) const {
    for (int step = 0; step < kMaxSteps; ++step) value = Wrapped(value).value_or(value);
    return value;
  }

  // x, from Where(IsNaN(x), 0, x).
  Value Unguarded(Value value) {
    const auto where = rewriter_.Call(value, kWhere);
    if (!where || rewriter_.ContentsOf(where.input(1)).fill != 0) return value;
    const Value x = where.input(2);
    const auto differs = rewriter_.Call(where.input(), kNot);
    if (!differs || rewriter_.shape(x) != rewriter_.shape(value)) return value;
    const auto equal = rewriter_.Call(differs.input(), kEqual);
    return equal && equal.input(0) == x && equal.input(1) == x ? x : value;
  }

  struct Scaled {
    Value value{};
    float scale = 1;
  };

  // x and the number, from x times or over a positive number.
  std::optional<Scaled> AsScaled(Value value) const {
    const auto quotient = rewriter_.Call(value, kDiv);
    const auto made = quotient ? quotient : rewriter_.Call(value, kMul);
    for (int side = 0; made && side < (quotient ? 1 : 2); ++side) {
      const float number = rewriter_.Scalar(made.input(1 - side)).value_or(0);
      if (number > 0 && std::isnormal(number) &&
          rewriter_.shape(made.input(side)) == rewriter_.shape(value)) {
        return Scaled{made.input(side), quotient ? 1 / number : number};
      }
    }
    return std::nullopt;
  }

  // Takes out a scale that was applied before any Transposes and Reshapes, or after them.
  Scaled Unscaled(Value value, int steps = kMaxSteps) {
    if (const std::optional<Scaled> scaled = AsScaled(value)) return *scaled;
    const auto transpose = rewriter_.MadeBy<Transpose>(value);
    const auto reshape = rewriter_.MadeBy<Reshape>(value);
    if (steps == 0 || (!transpose && !reshape)) return {value};
    const Scaled inner = Unscaled(transpose ? transpose.input() : reshape.input(), steps - 1);
    const Maybe viewed = transpose ? rewriter_.Transposed(inner.value, transpose->order)
                                   : rewriter_.Reshaped(inner.value, rewriter_.shape(value));
    return viewed ? Scaled{*viewed, inner.scale} : Scaled{value};
  }

  std::optional<Scores> Trace(Value value, int steps) {
    const Dims& shape = rewriter_.shape(value);
    if (const auto product = rewriter_.MadeBy<MatMul>(value)) {
      return Scores{.left = product.input(0), .right = product.input(1), .shape = shape};
    }
    if (steps == 0) return std::nullopt;
    if (const Maybe inner = Wrapped(value)) return Trace(*inner, steps - 1);
    const auto from = [&](Value input) {
      return rewriter_.shape(input) == shape ? Trace(input, steps - 1) : std::nullopt;
    };
    if (const std::optional<Scaled> scaled = AsScaled(value)) {
      std::optional<Scores> scores = from(scaled->value);
      if (!scores) return std::nullopt;
      scores->scale *= scaled->scale;
      for (Term& term : scores->terms) term.factor *= scaled->scale;
      return scores;
    }
    const auto made = rewriter_.MadeBy<Elementwise>(value);
    if (!made || made->activation.kind != Activation::Kind::kNone) return std::nullopt;
    const int first = made->function == kWhere ? 1 : 0;
    if (made->function != kAdd && made->function != kMul && made->function != kWhere) return {};
    for (const int side : {first, first + 1}) {
      std::optional<Scores> scores = from(made.input(side));
      if (scores && Absorb(made, side, shape, *scores)) return scores;
    }
    return std::nullopt;
  }

  // Takes in an operation whose input number `side` is the scores.
  bool Absorb(const Rewriter::Made<Elementwise>& made, int side, const Dims& shape,
              Scores& scores) {
    if (made->function == kAdd) {
      AddTerm(made.input(1 - side), shape, scores);
      return true;
    }
    if (made->function == kWhere) {
      const std::optional<float> fill = rewriter_.ContentsOf(made.input(3 - side)).fill;
      if (!fill || *fill > kSwampingMask) return false;
      std::vector<Maybe> inputs = {made.input(), rewriter_.Number(*fill), rewriter_.Number(*fill)};
      inputs[side] = rewriter_.Number(0);
      const Maybe mask = rewriter_.Apply(Elementwise{kWhere}, inputs);
      if (mask) AddTerm(*mask, shape, scores);
      return mask.has_value();
    }
    // A scale for each head or query goes into the queries.
    const Value factor = made.input(1 - side);
    const Dims& factor_shape = rewriter_.shape(factor);
    if (!scores.terms.empty() || shape != scores.shape ||
        (!factor_shape.empty() && factor_shape.back() != 1)) {
      return false;
    }
    const Maybe left = rewriter_.Apply(Elementwise{kMul}, {scores.left, factor});
    scores.left = left.value_or(scores.left);
    return left.has_value();
  }

  void AddTerm(Value value, const Dims& within, Scores& scores) {
    if (const auto broadcast = rewriter_.MadeBy<Broadcast>(value)) value = broadcast.input();
    if (rewriter_.ContentsOf(value).fill != 0) scores.terms.push_back({value, within});
  }

  // In FP32, and in a shape that broadcasts to `shape`.
  Maybe Shaped(const Term& term, const Dims& shape) {
    Maybe value = rewriter_.Converted(term.value, DType::kFloat32);
    if (term.factor != 1) {
      value = rewriter_.Apply(Elementwise{kMul}, {value, rewriter_.Number(term.factor)});
    }
    const std::optional<Dims> own =
        BroadcastShapeIn(rewriter_.shape(term.value), term.within, shape);
    return own ? rewriter_.Reshaped(value, *own)
               : rewriter_.Reshaped(rewriter_.BroadcastTo(value, term.within), shape);
  }

  // With the last two axes whole, as the primitive wants them.
  Maybe Widened(Maybe bias, int64_t queries, int64_t keys) {
    if (!bias) return std::nullopt;
    return rewriter_.BroadcastTo(bias, Matrices(BatchAxes(rewriter_.shape(*bias)), queries, keys));
  }

  // The terms for a key's row and for its column, if the bias is their sum and no more.
  std::vector<Maybe> GridBias(std::vector<Term> terms, const Dims& shape) {
    if (terms.size() == 1 && rewriter_.type(terms[0].value).elements() == Product(shape)) {
      const Value whole = Unwrapped(terms[0].value);
      if (const auto sum = rewriter_.Call(whole, kAdd)) {
        const float factor = terms[0].factor;
        terms = {{sum.input(0), rewriter_.shape(whole), factor},
                 {sum.input(1), rewriter_.shape(whole), factor}};
      }
    }
    if (terms.size() != 2 || terms[0].within.size() < 2) return {};
    const int64_t rows = terms[0].within.end()[-2];
    const int64_t columns = terms[0].within.back();
    if (rows * columns != shape.back() || rows == 1 || columns == 1) return {};
    const Dims grid = Matrices({shape.begin(), shape.end() - 1}, rows, columns);
    std::vector<Maybe> biases(2);
    for (const Term& term : terms) {
      std::optional<Dims> own = BroadcastShapeIn(rewriter_.shape(term.value), term.within, grid);
      if (!own || (own->back() > 1) == (own->end()[-2] > 1)) return {};
      const bool by_column = own->back() > 1;
      own->erase(own->end() - (by_column ? 2 : 1));
      biases[by_column] =
          Widened(rewriter_.Reshaped(Shaped(term, grid), *own), shape.end()[-2], own->back());
    }
    return biases[0] && biases[1] ? biases : std::vector<Maybe>();
  }

  std::vector<Maybe> Biases(const std::vector<Term>& terms, const Dims& shape) {
    if (terms.empty()) return {};
    if (std::vector<Maybe> grid = GridBias(terms, shape); !grid.empty()) return grid;
    Maybe sum = Shaped(terms[0], shape);
    for (size_t i = 1; i < terms.size(); ++i) {
      sum = rewriter_.Apply(Elementwise{kAdd}, {sum, Shaped(terms[i], shape)});
    }
    return {Widened(sum, shape.end()[-2], shape.back())};
  }

  // Matrices whose batch axes broadcast to `from`, with those reshaped to `to`. Their rows are
  // padded with zeros to a head size that the primitive takes.
  Maybe Heads(Maybe x, const Dims& from, const Dims& to) {
    if (!x) return std::nullopt;
    const int64_t rows = rewriter_.shape(*x).end()[-2];
    const int64_t size = rewriter_.shape(*x).back();
    const DType dtype = rewriter_.type(*x).dtype();
    x = rewriter_.Reshaped(rewriter_.BroadcastTo(x, Matrices(from, rows, size)),
                           Matrices(to, rows, size));
    const int64_t padding = RoundUp(size, Attention::kHeadMultiple) - size;
    if (padding == 0) return x;
    const Maybe zeros = rewriter_.BroadcastTo(rewriter_.Converted(rewriter_.Number(0), dtype),
                                              Matrices(to, rows, padding));
    return rewriter_.Concatenated({x, zeros}, static_cast<int>(to.size()) + 1);
  }

  Maybe Attend(const Scores& scores, const Dims& shape, Value values, const Dims& values_batch,
               DType dtype) {
    const Scaled left = Unscaled(scores.left);
    const Scaled right = Unscaled(scores.right);
    const Maybe keys =
        rewriter_.Transposed(right.value, LastTwoSwapped(rewriter_.shape(right.value).size()));
    const Dims batch = BatchAxes(shape);
    std::vector<Maybe> inputs = {Heads(left.value, BatchAxes(scores.shape), batch),
                                 Heads(keys, BatchAxes(scores.shape), batch),
                                 Heads(values, values_batch, batch)};
    const std::vector<Maybe> biases = Biases(scores.terms, shape);
    inputs.insert(inputs.end(), biases.begin(), biases.end());
    const Attention attention{.scale = scores.scale * left.scale * right.scale,
                              .bias = static_cast<Attention::Bias>(biases.size())};
    return rewriter_.Sliced(rewriter_.Apply(attention, inputs, dtype),
                            static_cast<int>(shape.size()) - 1, 0, rewriter_.shape(values).back());
  }

  Rewriter& rewriter_;
};

}  // namespace

Maybe AsAttention(Rewriter& rewriter, const Draft& product) {
  Matcher matcher(rewriter);
  const Value left = product.inputs[0];
  const Value right = product.inputs[1];
  const DType dtype = product.type.dtype();
  if (rewriter.HasOneUse(left)) {
    if (const Maybe result = matcher.Weigh(left, right, dtype)) {
      return rewriter.Reshaped(result, product.type.shape());
    }
  }
  // Ultralytics multiplies the other way round: values' * weights'.
  const auto transpose = rewriter.MadeOnlyFor<Transpose>(right);
  if (!transpose || transpose->order != LastTwoSwapped(transpose->order.size())) return {};
  const Maybe values = rewriter.Transposed(left, LastTwoSwapped(rewriter.shape(left).size()));
  const Maybe result = values ? matcher.Weigh(transpose.input(), *values, dtype) : std::nullopt;
  return rewriter.Reshaped(rewriter.Transposed(result, transpose->order), product.type.shape());
}

}  // namespace convlane::graph
