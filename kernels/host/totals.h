// Reduces rows and arrays: what Reduce, Softmax and Normalize share.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <mutex>
#include <type_traits>
#include <utility>
#include <vector>

#include "kernels/host/array.h"
#include "kernels/host/parallel.h"
#include "kernels/ops/formulas.h"

namespace convlane::host {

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
#pragma GCC unroll 4
    for (int half = kLanes / 2; half > 0; half /= 2) {
#pragma omp simd
      for (int lane = 0; lane < half; ++lane)
        lanes[lane] = Way::Join(lanes[lane], lanes[lane + half]);
    }
    total = lanes[0];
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

// The axis along which threads divide x.
int AxisToShare(const View& x, const View& totals);

template <class Way>
Totals<typename Way::Total> ReduceBy(const Array& x, const Dims& axes) {
  using Results = Totals<typename Way::Total>;
  Results totals(x.view, axes, Way::kIdentity);
  const auto accumulate = [](const Array& part, const Array& into) {
    ForEachTileInOrder(std::array{part, into.BroadcastTo(part.view.shape)},
                       [](std::span<const Tile> tiles, Extent extent) {
                         Accumulate<Way>(tiles[0], tiles[1], extent);
                       });
  };
  if (x.view.elements() == 1) {
    accumulate(x, totals.array());
    return totals;
  }

  const int axis = AxisToShare(x.view, totals.array().view);
  const bool kept = totals.array().view.shape[axis] > 1;
  std::mutex mutex;
  std::map<int64_t, Results> partials;  // In order, so that every run rounds alike.
  ParallelFor(x.view.shape[axis], x.view.elements(), [&](int64_t begin, int64_t end) {
    const Array part = x.Sliced(axis, begin, end - begin);
    // Threads that added into neighbouring totals would fight over cache lines.
    Results partial(part.view, axes, Way::kIdentity);
    accumulate(part, partial.array());
    if (kept) return CopyArray(totals.array().Sliced(axis, begin, end - begin), partial.array());
    const std::scoped_lock lock(mutex);
    partials.emplace(begin, std::move(partial));
  });
  for (auto& [begin, partial] : partials) {
    for (int64_t i = 0; i < totals.size(); ++i) totals[i] = Way::Join(totals[i], partial[i]);
  }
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

}  // namespace convlane::host
