// Reasoning about views' strides, for choosing layouts.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "kernels/ops/view.h"

namespace convlane::graph {

Dims InverseOrder(std::span<const int64_t> order);

// How many elements `view` holds, counting a broadcast one once.
int64_t DistinctElements(const View& view);

// Whether two views of one shape have the same type and put each element in the same place.
bool SamePlaces(const View& a, const View& b);

// A view for a new buffer, with its axes in the physical order of `model`'s. The axis along which
// `model`'s elements are adjacent is padded to a multiple of `multiple` elements.
View ArrangedLike(const View& model, const TensorType& type, int64_t multiple = 1);

// A view for a new buffer that takes `source` reshaped to `type`, as nearly in order as can be.
View ArrangedForReshape(const View& source, const TensorType& type);

// A shape to which both views can be reshaped, so that one Copy leads from one to the other.
std::optional<Dims> CommonShape(const View& a, const View& b);

// If `view` is `model` but for the distance between runs of adjacent elements (pixels): that
// distance, or 0 if there is only one run.
std::optional<int64_t> RunStrideLike(const View& model, const View& view);

}  // namespace convlane::graph
