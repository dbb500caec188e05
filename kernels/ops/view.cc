#include "kernels/ops/view.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "kernels/ops/arithmetic.h"

namespace convlane {

View View::Dense(const TensorType& type) {
  View view{.dtype = type.dtype(), .shape = type.shape(), .strides = Dims(type.rank())};
  int64_t stride = 1;
  for (int axis = type.rank() - 1; axis >= 0; --axis) {
    view.strides[axis] = stride;
    stride *= type.dim(axis);
  }
  return view;
}

View View::ChannelsLast(const TensorType& type, int64_t channel_multiple) {
  View view = Dense(type);
  if (type.rank() < 2) return view;
  view.strides[1] = 1;
  int64_t stride = RoundUp(type.dim(1), channel_multiple);
  for (int axis = type.rank() - 1; axis >= 2; --axis) {
    view.strides[axis] = stride;
    stride *= type.dim(axis);
  }
  view.strides[0] = stride;
  return view;
}

TensorType View::type() const { return TensorType::Make(dtype, shape).value(); }

int64_t View::BytesNeeded() const {
  if (elements() == 0) return 0;
  int64_t last = offset;
  for (int axis = 0; axis < rank(); ++axis) {
    last += (shape[axis] - 1) * std::max<int64_t>(strides[axis], 0);
  }
  return (last + 1) * SizeOf(dtype);
}

View View::Transposed(std::span<const int64_t> order) const {
  View view = *this;
  for (int axis = 0; axis < rank(); ++axis) {
    view.shape[axis] = shape[order[axis]];
    view.strides[axis] = strides[order[axis]];
  }
  return view;
}

View View::Sliced(int axis, int64_t start, int64_t count, int64_t step) const {
  View view = *this;
  view.offset += start * strides[axis];
  view.shape[axis] = count;
  if (count > 1) view.strides[axis] *= step;
  return view;
}

View View::BroadcastTo(const Dims& target) const {
  View view{.dtype = dtype, .shape = target, .strides = Dims(target.size(), 0), .offset = offset};
  const int added = view.rank() - rank();
  for (int axis = 0; axis < rank(); ++axis) {
    if (shape[axis] == target[added + axis]) view.strides[added + axis] = strides[axis];
  }
  return view;
}

std::optional<View> View::Reshaped(const Dims& target) const {
  View view{.dtype = dtype, .shape = target, .strides = Dims(target.size()), .offset = offset};
  // Works outwards through runs of evenly spaced elements; a new axis must fit within one run.
  int source = rank();
  int64_t run = 1;
  int64_t stride = 1;
  for (int axis = view.rank() - 1; axis >= 0; --axis) {
    while (run % target[axis] != 0) {
      --source;
      if (shape[source] == 1) continue;
      if (run == 1) stride = strides[source];
      if (strides[source] != stride * run) return std::nullopt;
      run *= shape[source];
    }
    view.strides[axis] = stride;
    stride *= target[axis];
    run /= target[axis];
  }
  return view;
}

bool View::IsDense() const {
  const std::optional<View> flat = Reshaped({elements()});
  return flat && flat->strides[0] == 1;
}

std::optional<int64_t> View::PixelStride() const {
  if (rank() < 2 || (shape[1] > 1 && strides[1] != 1)) return std::nullopt;
  const int64_t pixels = elements() / shape[1];
  if (pixels == 1) return std::max(strides[0], shape[1]);
  const std::optional<View> flat = Sliced(1, 0, 1).Reshaped({pixels});
  if (!flat || flat->strides[0] < shape[1]) return std::nullopt;
  return flat->strides[0];
}

std::vector<View> Coalesce(std::vector<View> views) {
  const std::vector<View> sources = views;
  const View& first = sources.front();
  Dims order(first.rank());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater<>(),
                           [&](int64_t axis) { return std::abs(first.strides[axis]); });
  for (View& view : views) view.shape = view.strides = {};
  for (const int64_t axis : order) {
    const int64_t size = first.shape[axis];
    if (size == 1) continue;
    bool merges = !views.front().shape.empty();
    for (size_t i = 0; merges && i < views.size(); ++i) {
      merges = views[i].strides.back() == sources[i].strides[axis] * size;
    }
    for (size_t i = 0; i < views.size(); ++i) {
      if (!merges) {
        views[i].shape.push_back(1);
        views[i].strides.push_back(0);
      }
      views[i].shape.back() *= size;
      views[i].strides.back() = sources[i].strides[axis];
    }
  }
  for (View& view : views) {
    if (view.shape.empty()) view.shape = view.strides = {1};
  }
  return views;
}

}  // namespace convlane
