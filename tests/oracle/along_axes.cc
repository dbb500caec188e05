// The operations that work on all the elements along some axes at once. Their inputs are exact.
#include <algorithm>
#include <limits>
#include <numeric>

#include "tests/oracle/evaluation.h"

namespace convlane::oracle {
namespace {

// The elements of input 0 that differ only along the axes.
struct Line {
  std::vector<Index> indices;
  std::vector<double> values;

  int64_t size() const { return std::ssize(values); }
  double Sum() const { return std::accumulate(values.begin(), values.end(), 0.0); }
  double Mean() const { return Sum() / static_cast<double>(size()); }
  double SquaresAround(double centre) const {
    double squares = 0;
    for (const double x : values) squares += (x - centre) * (x - centre);
    return squares;
  }
  // The first of the largest or the smallest; NaN wins either.
  int64_t Extreme(bool largest) const {
    auto found = std::ranges::find_if(values, [](double x) { return std::isnan(x); });
    if (found == values.end()) {
      found = largest ? std::ranges::max_element(values) : std::ranges::min_element(values);
    }
    return found - values.begin();
  }
};

template <class Visitor>
void ForEachLine(const Dims& axes, const Evaluation& step, const Visitor& visit) {
  const Source& x = step.inputs[0];
  Dims starts = x.view.shape;
  Dims along(starts.size(), 1);
  for (const int64_t axis : axes) std::swap(starts[axis], along[axis]);
  ForEachIndex(starts, step.Every(starts), [&](const Index& start) {
    Line line;
    ForEachIndex(along, 1, [&](Index index) {
      for (int axis = 0; axis < x.view.rank(); ++axis) index[axis] += start[axis];
      line.indices.push_back(index);
      line.values.push_back(x.At(index).value);
    });
    visit(line);
  });
}

Estimate Reduced(Reduction reduction, const Line& line) {
  using enum Reduction;
  const auto size = static_cast<double>(line.size());
  if (reduction == kSum || reduction == kMean) {
    const double sum = line.Sum();
    const double error = SumError(line.size()) * std::sqrt(line.SquaresAround(0) + sum * sum);
    return reduction == kSum ? Estimate{sum, error} : Estimate{sum / size, error / size};
  }
  if (reduction == kProduct) {
    const double product =
        std::accumulate(line.values.begin(), line.values.end(), 1.0, std::multiplies<>());
    return {product, SumError(line.size()) * std::abs(product)};
  }
  const int64_t best = line.Extreme(reduction == kMax || reduction == kArgMax);
  return {reduction == kMax || reduction == kMin ? line.values[best] : static_cast<double>(best)};
}

}  // namespace

void Evaluate(const Reduce& reduce, Evaluation& step) {
  const DType dtype = step.output().dtype;
  ForEachLine(reduce.axes, step, [&](const Line& line) {
    const Estimate result = Reduced(reduce.reduction, line);
    step.Emit(line.indices[0], IsFloat(dtype)
                                   ? result
                                   : Estimate{Wrapped(static_cast<int64_t>(result.value), dtype)});
  });
}

void Evaluate(const Softmax& softmax, Evaluation& step) {
  ForEachLine({softmax.axis}, step, [&](const Line& line) {
    const double largest = line.values[line.Extreme(true)];
    double sum = 0;
    for (const double x : line.values) sum += std::exp(x - largest);
    for (int64_t i = 0; i < line.size(); ++i) {
      const double log = line.values[i] - largest - std::log(sum);
      const double error = SumError(line.size()) + 8 * kFloatRounding * std::abs(log);
      const double share = std::exp(log);
      step.Emit(line.indices[i], softmax.log ? Estimate{log, error}
                                             : Estimate{share, share == 0 ? 0 : share * error});
    }
  });
}

void Evaluate(const Normalize& normalize, Evaluation& step) {
  ForEachLine(normalize.axes, step, [&](const Line& line) {
    const double mean = line.Mean();
    const double variance = line.SquaresAround(mean) / static_cast<double>(line.size());
    const double deviation = std::sqrt(variance + normalize.epsilon);
    for (int64_t i = 0; i < line.size(); ++i) {
      const double scale = step.inputs[1].At(line.indices[i]).value;
      const double bias = step.inputs[2].At(line.indices[i]).value;
      const double standard = (line.values[i] - mean) / deviation;
      const double magnitude =
          (1 + std::abs(standard) + std::abs(mean) / deviation) * std::abs(scale) + std::abs(bias);
      step.Emit(line.indices[i], {standard * scale + bias, SumError(line.size()) * magnitude});
    }
  });
}

void Evaluate(const TopK& top, Evaluation& step) {
  ForEachLine({top.axis}, step, [&](const Line& line) {
    std::vector<int64_t> order(line.size());
    std::iota(order.begin(), order.end(), 0);
    const auto rank = [&](int64_t i) {
      const bool is_nan = std::isnan(line.values[i]);
      return std::pair(is_nan, is_nan ? 0 : line.values[i]);
    };
    std::ranges::stable_sort(order, [&](int64_t a, int64_t b) {
      return top.largest ? rank(a) > rank(b) : rank(a) < rank(b);
    });
    for (int64_t i = 0; i < top.k; ++i) {
      step.Emit(line.indices[i], {line.values[order[i]]}, 0);
      step.Emit(line.indices[i], {static_cast<double>(order[i])}, 1);
    }
  });
}

}  // namespace convlane::oracle
