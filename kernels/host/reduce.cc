// Reduce, and the two primitives that are reductions followed by a formula: Softmax and Normalize.
#include <algorithm>
#include <array>
#include <vector>

#include "kernels/host/loops.h"
#include "kernels/host/parallel.h"
#include "kernels/host/vector_math.h"
#include "kernels/ops/arithmetic.h"
#include "kernels/ops/formulas.h"

namespace convlane::host {
namespace {

// A way to reduce: Add takes in a value, and Join another partial result.
template <class T, Reduction kReduction>
struct Combiner {
  using Value = T;
  using Total = T;
  static constexpr T kIdentity = IdentityOf<T>(kReduction);
  static T Add(T total, T value) { return Combine<kReduction>(total, value); }
  static T Join(T a, T b) { return Add(a, b); }
};

// In double, a sum of any length is accurate, and a variance can come from the sum of squares.
template <int kPower>
struct PowerSum {
  using Value = float;
  using Total = double;
  static constexpr double kIdentity = 0;
  static double Add(double total, double x) { return total + (kPower == 2 ? x * x : x); }
  static double Join(double a, double b) { return a + b; }
};

template <class Way, class Total = typename Way::Total>
Total ReduceRow(const typename Way::Value* values, int count) {
  constexpr int kLanes = 16;
  Total total = Way::kIdentity;
  int i = 0;
  if (count >= kLanes) {
    std::array<Total, kLanes> lanes;
    lanes.fill(Way::kIdentity);
    for (; i + kLanes <= count; i += kLanes) {
#pragma omp simd
      for (int lane = 0; lane < kLanes; ++lane) {
        lanes[lane] = Way::Add(lanes[lane], values[i + lane]);
      }
    }
    for (const Total lane : lanes) total = Way::Join(total, lane);
  }
  for (; i < count; ++i) total = Way::Add(total, values[i]);
  return total;
}

// `totals` has a stride of 0 where it reduces.
template <class Way>
void Accumulate(const Tile& x, const Tile& totals, Extent extent) {
  TileBuffer<typename Way::Value> buffer;
  const auto rows = buffer.Read(x, extent);
  const int64_t stride = totals.column_stride;
  for (int row = 0; row < extent.rows; ++row) {
    const auto* values = rows[row];
    auto* to = reinterpret_cast<typename Way::Total*>(totals.At(row, 0));
    if (stride == 0) {
      *to = Way::Join(*to, ReduceRow<Way>(values, extent.columns));
    } else if (stride == 1) {
#pragma omp simd
      for (int i = 0; i < extent.columns; ++i) to[i] = Way::Add(to[i], values[i]);
    } else {
      for (int i = 0; i < extent.columns; ++i) to[i * stride] = Way::Add(to[i * stride], values[i]);
    }
  }
}

// One value for each position that a reduction keeps, in the order in which they lie in x.
template <class T>
class Totals {
 public:
  Totals(const View& x, const Dims& axes, T initial) {
    // Tiles need only the width of a double.
    constexpr DType kType = sizeof(T) == sizeof(float) ? DType::kFloat32 : DType::kInt64;
    view_ = {.dtype = kType, .shape = x.shape, .strides = x.strides};
    for (const int64_t axis : axes) view_.shape[axis] = 1;
    view_ = Compacted(view_);
    values_.assign(view_.elements(), initial);
  }

  Array array() { return {reinterpret_cast<std::byte*>(values_.data()), view_}; }
  int64_t size() const { return std::ssize(values_); }
  T& operator[](int64_t i) { return values_[i]; }

 private:
  View view_;
  std::vector<T> values_;
};

// Threads share out one of the axes that are kept, so that each total has one writer.
void AccumulateAll(const Array& x, const Array& totals, TileVisitor accumulate) {
  const Array spread = totals.BroadcastTo(x.view.shape);
  const Dims& kept = totals.view.shape;
  if (totals.view.elements() == 1) return ForEachTileInOrder(std::array{x, spread}, accumulate);
  const int axis = static_cast<int>(std::ranges::max_element(kept) - kept.begin());
  // Threads that shared a cache line would take turns at it.
  const int64_t grain = x.view.strides[axis] == 1 ? 16 : 1;
  ParallelFor(CeilDiv(kept[axis], grain), x.view.elements(), [&](int64_t begin, int64_t end) {
    const int64_t start = begin * grain;
    const int64_t count = std::min(end * grain, kept[axis]) - start;
    ForEachTileInOrder(std::array{x.Sliced(axis, start, count), spread.Sliced(axis, start, count)},
                       accumulate);
  });
}

template <class Way>
Totals<typename Way::Total> ReduceBy(const Array& x, const Dims& axes) {
  Totals<typename Way::Total> totals(x.view, axes, Way::kIdentity);
  AccumulateAll(x, totals.array(), [](std::span<const Tile> tiles, Extent extent) {
    Accumulate<Way>(tiles[0], tiles[1], extent);
  });
  return totals;
}

// finish(sum over `axes`), for each position that is kept.
template <class T, class Finish>
Totals<T> Sum(const Array& x, const Dims& axes, Finish finish) {
  using Way =
      std::conditional_t<std::is_same_v<T, float>, PowerSum<1>, Combiner<T, Reduction::kSum>>;
  auto sums = ReduceBy<Way>(x, axes);
  Totals<T> results(x.view, axes, 0);
  for (int64_t i = 0; i < sums.size(); ++i) results[i] = static_cast<T>(finish(sums[i]));
  return results;
}

template <class T>
Totals<T> ReduceValues(const Reduce& op, const Array& x, int64_t terms) {
  using enum Reduction;
  if (op.reduction == kMax) return ReduceBy<Combiner<T, kMax>>(x, op.axes);
  if (op.reduction == kMin) return ReduceBy<Combiner<T, kMin>>(x, op.axes);
  if (op.reduction == kProduct) return ReduceBy<Combiner<T, kProduct>>(x, op.axes);
  const int64_t divisor = op.reduction == kMean ? terms : 1;
  return Sum<T>(x, op.axes, [=](auto sum) { return sum / static_cast<decltype(sum)>(divisor); });
}

}  // namespace

void Compute(const Reduce& op, Arrays inputs, Arrays outputs) {
  const Array& x = inputs[0];
  const Array& out = outputs[0];
  if (op.reduction == Reduction::kArgMax || op.reduction == Reduction::kArgMin) {
    return FindBest(x, static_cast<int>(op.axes[0]), op.reduction == Reduction::kArgMax, out);
  }
  VisitComputeType(x.view.dtype, [&]<class T>(T) {
    Totals<T> totals = ReduceValues<T>(op, x, x.view.elements() / out.view.elements());
    CopyArray(out, totals.array(), IsFloat(x.view.dtype) ? Narrowing{} : Narrowing::kWrap);
  });
}

void Compute(const Softmax& op, Arrays inputs, Arrays outputs) {
  const Array& x = inputs[0];
  const Array& out = outputs[0];
  const Dims& shape = x.view.shape;
  Totals<float> maxima = ReduceBy<Combiner<float, Reduction::kMax>>(x, {op.axis});
  const Array maximum = maxima.array().BroadcastTo(shape);

  // The powers wait in the result, unless it would round them.
  std::vector<float> spare(out.view.dtype == DType::kFloat32 ? 0 : x.view.elements());
  Array powers = out;
  if (!spare.empty()) {
    powers = {reinterpret_cast<std::byte*>(spare.data()), Compacted(out.view)};
    powers.view.dtype = DType::kFloat32;
  }
  Map<float>(powers, [](float value, float most) { return expf(value - most); }, x, maximum);

  Totals<float> factors =
      Sum<float>(powers, {op.axis}, [&](double sum) { return op.log ? std::log(sum) : 1 / sum; });
  const Array factor = factors.array().BroadcastTo(shape);
  if (op.log) {
    Map<float>(
        out, [](float value, float most, float log_sum) { return value - most - log_sum; }, x,
        maximum, factor);
  } else {
    Map<float>(out, [](float power, float scale) { return power * scale; }, powers, factor);
  }
}

void Compute(const Normalize& op, Arrays inputs, Arrays outputs) {
  const Array& x = inputs[0];
  Totals<double> sums = ReduceBy<PowerSum<1>>(x, op.axes);
  Totals<double> squares = ReduceBy<PowerSum<2>>(x, op.axes);
  const int64_t terms = x.view.elements() / sums.size();
  Totals<float> means(x.view, op.axes, 0);
  Totals<float> gains(x.view, op.axes, 0);
  for (int64_t i = 0; i < sums.size(); ++i) {
    const double mean = sums[i] / static_cast<double>(terms);
    const double variance = std::max(squares[i] / static_cast<double>(terms) - mean * mean, 0.0);
    means[i] = static_cast<float>(mean);
    gains[i] = static_cast<float>(1 / std::sqrt(variance + op.epsilon));
  }
  const auto normalize = [](float value, float mean, float gain, float scale, float bias) {
    return (value - mean) * gain * scale + bias;
  };
  Map<float>(outputs[0], normalize, x, means.array().BroadcastTo(x.view.shape),
             gains.array().BroadcastTo(x.view.shape), inputs[1], inputs[2]);
}

}  // namespace convlane::host
