// Where a tensor's elements lie in a buffer.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "kernels/ops/tensor.h"

namespace convlane {

// Element (i, j, ...) is at offset + i * strides[0] + j * strides[1] + ..., counted in elements.
// Images always have the axes [N, C, spatial...]; channels-last is a matter of strides. A stride
// may be 0 (broadcast) or negative in a view that is read. That of an axis of size 1 means nothing.
struct View {
  DType dtype = DType::kFloat32;
  Dims shape;
  Dims strides;
  int64_t offset = 0;

  static View Dense(const TensorType& type);
  // Axis 1 innermost, with each pixel padded to a multiple of `channel_multiple` elements.
  static View ChannelsLast(const TensorType& type, int64_t channel_multiple = 1);

  TensorType type() const;
  int rank() const { return static_cast<int>(shape.size()); }
  int64_t elements() const { return Product(shape); }
  int64_t BytesNeeded() const;  // From the buffer's start to the end of the last element.

  View Transposed(std::span<const int64_t> order) const;  // New axis i is old axis order[i].
  View Sliced(int axis, int64_t start, int64_t count, int64_t step = 1) const;
  View BroadcastTo(const Dims& target) const;  // By NumPy's rule.
  // The same elements in row-major order, if strides can express that.
  std::optional<View> Reshaped(const Dims& target) const;

  bool IsDense() const;  // Row-major with no gaps, at any offset.
  // For [N, C, spatial...] with adjacent channels and evenly spaced pixels (a matrix of pixels by
  // channels): the elements from one pixel to the next.
  std::optional<int64_t> PixelStride() const;

  bool operator==(const View&) const = default;
};

// Views of one shape, reduced to as few axes as visit the same elements together: sorted by the
// first view's strides, outermost first, with axes of size 1 dropped and adjacent ones merged.
// At least one axis remains.
std::vector<View> Coalesce(std::vector<View> views);

}  // namespace convlane
