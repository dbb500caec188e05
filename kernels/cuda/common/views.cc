#include "kernels/cuda/common/views.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "kernels/ops/arithmetic.h"

namespace convlane::cuda {

bool HasPacks(const View& view, int axis, int lanes) {
  if (view.strides[axis] != 1 || view.shape[axis] % lanes != 0) return false;
  const int alignment = std::min(lanes, kPackBytes / SizeOf(view.dtype));
  for (int other = 0; other < view.rank(); ++other) {
    if (other != axis && view.shape[other] > 1 && view.strides[other] % alignment != 0)
      return false;
  }
  return view.offset % alignment == 0;
}

bool HasAlignedRows(const View& view) {
  const int64_t multiple = kPackBytes / SizeOf(view.dtype);
  for (int axis = 0; axis + 1 < view.rank(); ++axis) {
    const int64_t stride = view.strides[axis];
    if (view.shape[axis] > 1 && (stride <= 0 || stride % multiple != 0)) return false;
  }
  return view.strides.back() == 1 && view.offset % multiple == 0;
}

View FirstOfEach(const View& view, int axis, int lanes) {
  return view.Sliced(axis, 0, view.shape[axis] / lanes, lanes);
}

int FloatLanes(std::span<const View> views, bool or_repeats) {
  const bool packed = std::ranges::all_of(views, [&](const View& view) {
    if (!IsFloat(view.dtype) || view.shape.back() % kFloatLanes != 0) return false;
    return (or_repeats && view.strides.back() == 0) || HasPacks(view, view.rank() - 1, kFloatLanes);
  });
  return packed ? kFloatLanes : 1;
}

std::vector<View> InPacks(std::vector<View> views, int lanes) {
  for (View& view : views) view = FirstOfEach(view, view.rank() - 1, lanes);
  return views;
}

Parted Part(const std::vector<View>& views, const Dims& axes) {
  Parted parts{.along = views, .others = views};
  for (int axis = 0; axis < views.front().rank(); ++axis) {
    for (View& view : std::ranges::count(axes, axis) > 0 ? parts.others : parts.along) {
      view.shape[axis] = 1;
    }
  }
  return {.along = Coalesce(std::move(parts.along)), .others = Coalesce(std::move(parts.others))};
}

ImageStrides StridesOf(const View& image) {
  const auto stride = [&](int axis) { return static_cast<int>(image.strides[axis]); };
  return {.image = stride(0), .channel = stride(1), .row = stride(2), .pixel = stride(3)};
}

int ChunkOf(const View& image, int most) {
  const bool planar = std::abs(image.strides[1]) > std::abs(image.strides[3]) && image.shape[3] > 1;
  return planar ? 1 : static_cast<int>(std::min<int64_t>(image.shape[1], most));
}

Strips MakeStrips(const View& x, const View& y, const StripTile& tile) {
  return {.channels = static_cast<int>(x.shape[1]),
          .height = static_cast<int>(x.shape[2]),
          .width = static_cast<int>(x.shape[3]),
          .out_height = static_cast<int>(y.shape[2]),
          .out_width = static_cast<int>(y.shape[3]),
          .tile_rows = tile.rows,
          .tile_columns = tile.columns,
          .chunk = Divisor(tile.chunk),
          .chunks = Divisor(CeilDiv(y.shape[1], tile.chunk)),
          .tiles_across = Divisor(CeilDiv(y.shape[3] * tile.chunk, tile.columns)),
          .tiles_down = Divisor(CeilDiv(y.shape[2], tile.rows))};
}

int TileCount(const Strips& strips, const View& y) {
  return static_cast<int>(y.shape[0]) * strips.chunks.value() * strips.tiles_across.value() *
         strips.tiles_down.value();
}

}  // namespace convlane::cuda
