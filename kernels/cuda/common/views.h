// Turns views into the plain data that kernels take.
#pragma once

#include <span>
#include <vector>

#include "kernels/cuda/common/walk.h"
#include "kernels/cuda/window/strips.h"
#include "kernels/ops/view.h"

namespace convlane::cuda {

// Numbers the elements of views of one shape in row-major order. Coalesce them first.
template <int kViews>
Walk<kViews> MakeWalk(std::span<const View> views) {
  static_assert(Walk<kViews>::kMaxAxes == kMaxRank);
  const Dims& shape = views.front().shape;
  Walk<kViews> walk{.count = static_cast<int>(Product(shape)),
                    .inner_axes = static_cast<int>(shape.size()) - 1};
  for (int axis = 0; axis <= walk.inner_axes; ++axis) {
    auto& entry = axis == 0 ? walk.outermost : walk.inner[walk.inner_axes - axis];
    entry.size = Divisor(shape[axis]);
    for (int i = 0; i < std::ssize(views); ++i) {
      entry.strides[i] = static_cast<int>(views[i].strides[axis]);
    }
  }
  return walk;
}

// Whether `axis` divides into runs of `lanes` adjacent elements, each aligned to its own size or to
// kPackBytes, whichever is less.
bool HasPacks(const View& view, int axis, int lanes);

// Whether the last axis is adjacent, in distinct rows that rise and start on kPackBytes.
bool HasAlignedRows(const View& view);

// The first element of each run of `lanes` along `axis`.
View FirstOfEach(const View& view, int axis, int lanes);

// kFloatLanes if the innermost axis of all these coalesced views has such packs, and 1 otherwise.
// With `or_repeats`, stride 0 will do as well.
int FloatLanes(std::span<const View> views, bool or_repeats = false);

// Coalesced views, reduced to the first of each `lanes` along their innermost axis.
std::vector<View> InPacks(std::vector<View> views, int lanes);

// Views of one shape, parted by axis, and each part coalesced.
struct Parted {
  std::vector<View> along;   // Only `axes`.
  std::vector<View> others;  // All but `axes`.
};
Parted Part(const std::vector<View>& views, const Dims& axes);

// The rest takes images, [N, C, H, W].
ImageStrides StridesOf(const View& image);

// The channels that a line should interleave: one of a planar image, or else up to `most`.
int ChunkOf(const View& image, int most);

struct StripTile {
  int chunk = 1;
  int rows = 0;
  int columns = 0;
};
Strips MakeStrips(const View& x, const View& y, const StripTile& tile);
int TileCount(const Strips& strips, const View& y);

}  // namespace convlane::cuda
