#include "kernels/host/totals.h"

#include <algorithm>

#include "kernels/host/parallel.h"
#include "kernels/ops/arithmetic.h"

namespace convlane::host {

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

}  // namespace convlane::host
