#include "kernels/host/totals.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "kernels/host/parallel.h"

namespace convlane::host {

// The outermost long one, so that a thread reads what it wrote in the step before. Dividing an axis
// that is reduced leaves a set of totals from each thread to join, so those must be few.
int AxisToShare(const View& x, const View& totals) {
  constexpr int64_t kLongAxis = 7;
  const int64_t many_terms = 32 * int64_t{TeamSize()};
  const bool few_totals = totals.elements() == 1 || x.elements() / totals.elements() >= many_terms;
  const auto merit = [&](int axis) {
    const int64_t size = (few_totals ? x : totals).shape[axis];
    return std::pair(std::min(size, kLongAxis), std::abs(x.strides[axis]));
  };
  int best = 0;
  for (int axis = 1; axis < x.rank(); ++axis) {
    if (merit(axis) > merit(best)) best = axis;
  }
  return best;
}

}  // namespace convlane::host
