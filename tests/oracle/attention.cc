// Attention, a query at a time.
#include <algorithm>
#include <limits>
#include <span>

#include "tests/oracle/evaluation.h"

namespace convlane::oracle {
namespace {

// Independent errors add up as a root of squares, and this many times that is allowed.
constexpr double kMargin = 3;

double Square(double x) { return x * x; }

// Element (row, column) of the matrix at `index`.
double At(const Source& source, Index index, int64_t row, int64_t column) {
  index[source.view.rank() - 2] = row;
  index[source.view.rank() - 1] = column;
  return source.At(index).value;
}

Estimate Score(const Attention& op, const Evaluation& step, const Index& index, int64_t key) {
  const Source& queries = step.inputs[Attention::kQueries];
  const int64_t query = index[queries.view.rank() - 2];
  const int64_t size = queries.view.shape.back();
  double score = 0;
  double squares = 0;
  for (int64_t i = 0; i < size; ++i) {
    const double term =
        op.scale * At(queries, index, query, i) * At(step.inputs[Attention::kKeys], index, key, i);
    score += term;
    squares += Square(term);
  }
  double error = SumError(size) * std::sqrt(squares + Square(score));
  for (size_t i = step.inputs.size(); i-- > Attention::kBias;) {
    const int64_t columns = step.inputs[i].view.shape.back();
    score += At(step.inputs[i], index, query, key % columns);
    error += kFloatRounding * std::abs(score);
    key /= columns;
  }
  return {score, error};
}

// Each key's share, with the error that it may have.
std::vector<Estimate> Weights(const Attention& op, const Evaluation& step, const Index& index,
                              double rounding) {
  std::vector<Estimate> weights(step.inputs[Attention::kKeys].view.shape.end()[-2]);
  double peak = std::numeric_limits<double>::lowest();
  for (int64_t key = 0; key < std::ssize(weights); ++key) {
    weights[key] = Score(op, step, index, key);
    peak = std::max(peak, weights[key].value);
  }
  double total = 0;
  for (const Estimate& score : weights) total += std::exp(score.value - peak);
  for (Estimate& each : weights) {
    const double distance = each.value - peak;
    const double share = total == 0 ? 0 : std::exp(distance) / total;
    const double relative = each.tolerance + rounding + kFloatRounding * (4 - 2 * distance);
    each = {share, share == 0 ? 0 : share * relative};
  }
  return weights;
}

}  // namespace

void Evaluate(const Attention& op, Evaluation& step) {
  const bool all_half =
      std::ranges::all_of(std::span(step.inputs).first(Attention::kBias),
                          [](const Source& input) { return input.view.dtype == DType::kFloat16; });
  const double rounding = all_half ? kHalfRounding : 0;
  Dims queries = step.output().shape;
  const int64_t size = std::exchange(queries.back(), 1);
  ForEachIndex(queries, step.Every(queries), [&](Index index) {
    const std::vector<Estimate> weights = Weights(op, step, index, rounding);
    for (int64_t column = 0; column < size; ++column) {
      const auto value = [&](int64_t key) {
        return At(step.inputs[Attention::kValues], index, key, column);
      };
      double sum = 0;
      for (int64_t key = 0; key < std::ssize(weights); ++key)
        sum += weights[key].value * value(key);
      double squares = Square(sum);
      double errors = 0;
      for (int64_t key = 0; key < std::ssize(weights); ++key) {
        squares += Square(weights[key].value * value(key));
        errors += Square(weights[key].tolerance * (std::abs(value(key)) + std::abs(sum)));
      }
      index[queries.size() - 1] = column;
      step.Emit(index, {sum, kMargin * std::sqrt(errors) +
                                 SumError(std::ssize(weights)) * std::sqrt(squares) +
                                 rounding * std::abs(sum)});
    }
  });
}

}  // namespace convlane::oracle
