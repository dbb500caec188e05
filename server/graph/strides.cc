#include "server/graph/strides.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <tuple>

#include "kernels/ops/arithmetic.h"

namespace convlane::graph {
namespace {

// From the first element to the one that is `index` after it in row-major order.
int64_t DistanceTo(const View& view, int64_t index) {
  int64_t distance = 0;
  for (int axis = view.rank() - 1; axis >= 0; --axis) {
    distance += index % view.shape[axis] * std::abs(view.strides[axis]);
    index /= view.shape[axis];
  }
  return distance;
}

}  // namespace

Dims InverseOrder(std::span<const int64_t> order) {
  Dims inverse(order.size());
  for (int axis = 0; axis < std::ssize(order); ++axis) inverse[order[axis]] = axis;
  return inverse;
}

int64_t DistinctElements(const View& view) {
  int64_t elements = 1;
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.strides[axis] != 0) elements *= view.shape[axis];
  }
  return elements;
}

bool SamePlaces(const View& a, const View& b) {
  if (a.dtype != b.dtype || a.offset != b.offset || a.shape != b.shape) return false;
  for (int axis = 0; axis < a.rank(); ++axis) {
    if (a.shape[axis] > 1 && a.strides[axis] != b.strides[axis]) return false;
  }
  return true;
}

View ArrangedLike(const View& model, const TensorType& type, int64_t multiple) {
  Dims inner_first(type.rank());
  std::iota(inner_first.begin(), inner_first.end(), 0);
  // A broadcast axis and a batch of one say nothing of the order, and go outermost. Any other axis
  // of size 1 keeps its place: a concatenation may lengthen it.
  std::ranges::sort(inner_first, {}, [&](int64_t axis) {
    const bool outermost = model.strides[axis] == 0 || (axis == 0 && model.shape[0] == 1);
    return std::tuple(outermost, std::abs(model.strides[axis]), model.shape[axis] > 1, -axis);
  });
  View view = View::Dense(type);
  int64_t stride = 1;
  for (const int64_t axis : inner_first) {
    view.strides[axis] = stride;
    const bool padded = model.strides[axis] == 1 && model.shape[axis] > 1;
    stride = RoundUp(stride * type.dim(axis), padded ? multiple : 1);
  }
  return stride > kMaxElements ? ArrangedLike(model, type) : view;
}

View ArrangedForReshape(const View& source, const TensorType& type) {
  const View dense = View::Dense(type);
  View reach = dense;
  for (int axis = 0; axis < type.rank(); ++axis) {
    const auto distance_to = [&](int64_t index) {
      return DistanceTo(source, index * dense.strides[axis]);
    };
    // An axis that joins long runs of adjacent elements stays innermost, however far it reaches.
    constexpr int kLongRun = 16;
    const bool joins_runs = type.dim(axis) >= kLongRun && distance_to(1) == 1 &&
                            distance_to(kLongRun - 1) == kLongRun - 1;
    reach.strides[axis] = joins_runs ? 1 : distance_to(type.dim(axis) - 1);
  }
  const View view = ArrangedLike(reach, type);
  return CommonShape(source, view) ? view : dense;
}

std::optional<Dims> CommonShape(const View& a, const View& b) {
  // Counted in elements from the innermost axis: where either view's even spacing ends.
  Dims breaks = {1, a.elements()};
  for (const View* view : {&a, &b}) {
    int64_t elements = 1;
    int64_t next_stride = 0;
    for (int axis = view->rank() - 1; axis >= 0; --axis) {
      if (view->shape[axis] == 1) continue;
      if (view->strides[axis] != next_stride) breaks.push_back(elements);
      elements *= view->shape[axis];
      next_stride = view->strides[axis] * view->shape[axis];
    }
  }
  std::ranges::sort(breaks, std::greater<>());
  Dims shape;
  for (size_t i = 1; i < breaks.size(); ++i) {
    if (breaks[i - 1] % breaks[i] != 0) return std::nullopt;
    if (breaks[i - 1] != breaks[i]) shape.push_back(breaks[i - 1] / breaks[i]);
  }
  if (shape.size() > kMaxRank) return std::nullopt;
  return shape;
}

std::optional<int64_t> RunStrideLike(const View& model, const View& view) {
  int nearest = -1;  // The innermost axis that leads from one run to another.
  for (int axis = 0; axis < model.rank(); ++axis) {
    if (model.shape[axis] == 1 || model.strides[axis] == 1) continue;
    if (nearest < 0 || model.strides[axis] < model.strides[nearest]) nearest = axis;
  }
  const int64_t run_stride = nearest < 0 ? 0 : view.strides[nearest];
  for (int axis = 0; axis < model.rank(); ++axis) {
    if (model.shape[axis] == 1) continue;
    const int64_t stride = model.strides[axis];
    if (view.strides[axis] != (stride == 1 ? 1 : stride / model.strides[nearest] * run_stride)) {
      return std::nullopt;
    }
  }
  return run_stride;
}

}  // namespace convlane::graph
