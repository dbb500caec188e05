// GridSample, with the padding done on whole indices one mirror at a time.
#include <algorithm>

#include "tests/oracle/evaluation.h"

namespace convlane::oracle {
namespace {

// Nothing for zero padding.
std::optional<int64_t> PaddedIndex(const GridSample& op, int64_t index, int64_t size) {
  if (op.padding == GridSample::Padding::kZeros && (index < 0 || index >= size)) return {};
  if (op.padding == GridSample::Padding::kBorder || size == 1)
    return std::clamp<int64_t>(index, 0, size - 1);
  const int64_t repeats_edge = op.align_corners ? 0 : 1;
  while (index < 0 || index >= size) {
    index = index < 0 ? -index - repeats_edge : 2 * (size - 1) + repeats_edge - index;
  }
  return index;
}

double Weight(GridSample::Mode mode, double distance) {
  if (mode == GridSample::Mode::kNearest) return 1;
  if (mode == GridSample::Mode::kLinear) return 1 - distance;
  const double square = distance * distance;
  return distance <= 1 ? 1.25 * square * distance - 2.25 * square + 1
                       : -0.75 * square * distance + 3.75 * square - 6 * distance + 3;
}

}  // namespace

void Evaluate(const GridSample& op, Evaluation& step) {
  const Source& x = step.inputs[0];
  const int axes = x.view.rank() - 2;
  ForEachIndex(step.output().shape, step.Every(step.output().shape), [&](const Index& index) {
    Index in_grid = {index[0]};
    std::copy_n(index.begin() + 2, axes, in_grid.begin() + 1);
    Estimate sum;
    ForEachIndex(Dims(axes, op.taps()), 1, [&](const Index& tap) {
      Index from = index;
      double weight = 1;
      double reach = 1;  // A position's rounding grows with its distance from the edge.
      for (int axis = 0; axis < axes; ++axis) {
        in_grid[axes + 1] = axes - 1 - axis;
        const double share = (step.inputs[1].At(in_grid).value + 1) / 2;
        const auto size = static_cast<double>(x.view.shape[2 + axis]);
        const double at = op.align_corners ? share * (size - 1) : share * size - 0.5;
        const int64_t first =
            op.taps() == 1 ? std::llrint(at) : std::llrint(std::floor(at)) - op.taps() / 2 + 1;
        const auto padded = PaddedIndex(op, first + tap[axis], x.view.shape[2 + axis]);
        if (!padded) return;
        from[2 + axis] = *padded;
        weight *= Weight(op.mode, std::abs(at - static_cast<double>(first + tap[axis])));
        reach += std::abs(at);
      }
      const double value = x.At(from).value;
      sum.value += weight * value;
      sum.tolerance += 8 * kFloatRounding * reach * std::abs(value);
    });
    step.Emit(index, sum);
  });
}

}  // namespace convlane::oracle
