#include "server/onnx/operators/index_grid.h"

#include <algorithm>
#include <utility>

#include "absl/status/status_macros.h"

namespace convlane::onnx {
namespace {

using graph::As;

constexpr int kMaxViews = 8;  // To look through.

// A tensor that varies along one axis at most. In row-major order, which no Reshape changes, its
// element i is values[i / run % values.size()].
struct Ramp {
  Dims values;
  int64_t run = 1;
};

// Of every `step`th element of a constant from `first` on, seen in the shape `shape`.
std::optional<Ramp> RampIn(std::span<const int64_t> all, int64_t first, int64_t step,
                           const Dims& shape) {
  const auto at = [&](int64_t i) { return all[first + i * step]; };
  Ramp ramp = {{at(0)}};
  for (int64_t axis = 0; axis < std::ssize(shape) && ramp.values.size() == 1; ++axis) {
    Ramp along = {.run = Product(Part(shape, axis + 1))};
    for (int64_t i = 0; i < shape[axis]; ++i) along.values.push_back(at(i * along.run));
    if (std::ranges::count(along.values, at(0)) < shape[axis]) ramp = std::move(along);
  }
  for (int64_t i = 0, count = Product(shape); i < count;) {
    for (const int64_t value : ramp.values) {
      for (const int64_t end = i + ramp.run; i < end; ++i) {
        if (at(i) != value) return std::nullopt;
      }
    }
  }
  return ramp;
}

std::optional<Ramp> Broadcasted(Ramp ramp, const Dims& from, const Dims& to) {
  if (ramp.values.size() == 1) return ramp;
  for (int64_t axis = 0; axis < std::ssize(from); ++axis) {
    if (from[axis] != std::ssize(ramp.values) || Product(Part(from, axis + 1)) != ramp.run)
      continue;
    ramp.run = Product(Part(to, std::ssize(to) - std::ssize(from) + axis + 1));
    return ramp;
  }
  return std::nullopt;
}

// Of the elements of x at `index` on its last axis, of size `width`, or of all if that is 1.
// Views too large to fold are still nodes.
absl::StatusOr<std::optional<Ramp>> RampOf(Builder& builder, Value x, int64_t index, int64_t width,
                                           int views = kMaxViews) {
  const Dims shape = builder.shape(x);
  if (const Tensor* known = builder.constant(x)) {
    RETURN_IF_ERROR(builder.tables().Spend(TableBudget::kPlainEntry * builder.elements(x) / width));
    return RampIn(known->values<int64_t>(), index, width,
                  width == 1 ? shape : Part(shape, 0, std::ssize(shape) - 1));
  }
  const graph::Node* node = builder.graph().producer(x);
  if (node == nullptr || views == 0) return std::nullopt;
  if (width > 1) {
    const auto* concat = As<graph::Concat>(node->action);
    if (!concat || concat->axis + 1 != std::ssize(shape) || std::ssize(node->inputs) != width)
      return std::nullopt;
    return RampOf(builder, node->inputs[index], 0, 1, views - 1);
  }
  const bool broadcasts = As<graph::Broadcast>(node->action) != nullptr;
  if (!broadcasts && !As<graph::Reshape>(node->action)) return std::nullopt;
  ASSIGN_OR_RETURN(std::optional<Ramp> ramp, RampOf(builder, node->inputs[0], 0, 1, views - 1));
  if (!ramp || !broadcasts) return ramp;
  return Broadcasted(*std::move(ramp), builder.shape(node->inputs[0]), shape);
}

}  // namespace

absl::StatusOr<std::optional<IndexGrid>> FindIndexGrid(Builder& builder, Value tuples) {
  if (builder.dtype(tuples) != DType::kInt64 || builder.elements(tuples) == 0) return std::nullopt;
  const int64_t axes = builder.shape(tuples).back();
  IndexGrid grid(axes);
  int64_t inner = 1;  // The combinations of the later axes.
  for (int64_t axis = axes - 1; axis >= 0; --axis) {
    ASSIGN_OR_RETURN(std::optional<Ramp> ramp, RampOf(builder, tuples, axis, axes));
    if (!ramp || (ramp->values.size() > 1 && ramp->run != inner)) return std::nullopt;
    inner *= std::ssize(ramp->values);
    grid[axis] = std::move(ramp->values);
  }
  if (inner * axes != builder.elements(tuples)) return std::nullopt;
  return grid;
}

}  // namespace convlane::onnx
