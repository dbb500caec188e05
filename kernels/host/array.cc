#include "kernels/host/array.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "kernels/host/parallel.h"
#include "kernels/ops/arithmetic.h"

namespace convlane::host {
namespace {

// A row shorter than a vector is slower than a long one with gaps.
constexpr int64_t kShortAxis = 8;
constexpr int64_t kSquareSide = 32;

// The innermost axis, other than `taken`, that is not short; failing that, the longest.
int InnermostLongAxis(const Dims& shape, int taken) {
  int longest = -1;
  for (int axis = static_cast<int>(shape.size()) - 1; axis >= 0; --axis) {
    if (axis == taken) continue;
    if (shape[axis] >= kShortAxis) return axis;
    if (longest < 0 || shape[axis] > shape[longest]) longest = axis;
  }
  return longest;
}

// An axis along which a view is contiguous, while along `column_axis` it has gaps; or -1.
int TransposedAxis(std::span<const View> views, int column_axis) {
  for (const View& view : views) {
    if (std::abs(view.strides[column_axis]) <= 1) continue;
    const auto unit = std::ranges::find(view.strides, 1);
    if (unit != view.strides.end()) return static_cast<int>(unit - view.strides.begin());
  }
  return -1;
}

// Tiles span two axes of the coalesced arrays, and are numbered like the elements of a tensor.
class Tiling {
 public:
  explicit Tiling(std::span<const Array> arrays) {
    for (const Array& array : arrays) views_.push_back(array.view);
    views_ = Coalesce(std::move(views_));
    if (views_[0].rank() == 1) {
      for (View& view : views_) view = view.BroadcastTo({1, view.shape[0]});
    }
    const Dims& shape = views_[0].shape;
    column_axis_ = InnermostLongAxis(shape, -1);
    row_axis_ = TransposedAxis(views_, column_axis_);
    const int64_t min_rows = row_axis_ < 0 ? 1 : std::min(shape[row_axis_], kSquareSide);
    if (row_axis_ < 0) row_axis_ = InnermostLongAxis(shape, column_axis_);
    Cut(arrays, kTileElements / min_rows);
  }

  // Each row is the whole of `axis`.
  Tiling(std::span<const Array> arrays, int axis) {
    for (const Array& array : arrays) views_.push_back(array.view.Sliced(axis, 0, 1));
    views_ = Coalesce(std::move(views_));
    for (size_t i = 0; i < arrays.size(); ++i) {
      views_[i].shape.push_back(arrays[i].view.shape[axis]);
      views_[i].strides.push_back(arrays[i].view.strides[axis]);
    }
    column_axis_ = views_[0].rank() - 1;
    row_axis_ = InnermostLongAxis(views_[0].shape, column_axis_);
    Cut(arrays, kTileElements);
  }

  int64_t count() const { return Product(counts_); }

  void Visit(int64_t begin, int64_t end, TileVisitor visit) const {
    const Dims& shape = views_[0].shape;
    const int rank = views_[0].rank();
    std::array<int64_t, kMaxRank + 1> at = {};
    for (int64_t axis = rank - 1, rest = begin; axis >= 0; rest /= counts_[axis--]) {
      at[axis] = rest % counts_[axis] * steps_[axis];
    }
    const auto size = [&](int axis) {
      return static_cast<int>(std::min(steps_[axis], shape[axis] - at[axis]));
    };
    std::array<Tile, kMaxArrays> tiles = first_;
    for (int64_t tile = begin; tile < end; ++tile) {
      for (size_t i = 0; i < views_.size(); ++i) {
        const int64_t* strides = views_[i].strides.data();
        int64_t offset = 0;
        for (int axis = 0; axis < rank; ++axis) offset += at[axis] * strides[axis];
        tiles[i].data = first_[i].data + offset * SizeOf(tiles[i].dtype);
      }
      visit({tiles.data(), views_.size()}, {size(row_axis_), size(column_axis_)});
      for (int axis = rank - 1; axis >= 0; --axis) {
        at[axis] += steps_[axis];
        if (at[axis] < shape[axis]) break;
        at[axis] = 0;
      }
    }
  }

 private:
  void Cut(std::span<const Array> arrays, int64_t max_columns) {
    const Dims& shape = views_[0].shape;
    steps_.assign(shape.size(), 1);
    steps_[column_axis_] = std::min(shape[column_axis_], max_columns);
    steps_[row_axis_] = std::min(shape[row_axis_], kTileElements / steps_[column_axis_]);
    for (size_t i = 0; i < arrays.size(); ++i) {
      const Dims& strides = views_[i].strides;
      first_[i] = {views_[i].dtype, arrays[i].data(), strides[row_axis_], strides[column_axis_]};
    }
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      counts_.push_back(CeilDiv(shape[axis], steps_[axis]));
    }
  }

  std::vector<View> views_;
  std::array<Tile, kMaxArrays> first_;
  int row_axis_;
  int column_axis_;
  Dims steps_;   // Elements from one tile to the next, by axis.
  Dims counts_;  // Tiles, by axis.
};

}  // namespace

View Compacted(const View& view) {
  Dims order(view.rank());
  std::iota(order.rbegin(), order.rend(), 0);
  std::ranges::stable_sort(order, {}, [&](int64_t axis) { return std::abs(view.strides[axis]); });
  View compact = {.dtype = view.dtype, .shape = view.shape, .strides = Dims(view.rank())};
  int64_t stride = 1;
  for (const int64_t axis : order) {
    compact.strides[axis] = stride;
    stride *= view.shape[axis];
  }
  return compact;
}

void ForEachTile(std::span<const Array> arrays, TileVisitor visit, int64_t cost) {
  const Tiling tiling(arrays);
  ParallelFor(tiling.count(), arrays[0].view.elements() * cost,
              [&](int64_t begin, int64_t end) { tiling.Visit(begin, end, visit); });
}

void ForEachTileOfLines(std::span<const Array> arrays, int axis, TileVisitor visit) {
  const Tiling tiling(arrays, axis);
  ParallelFor(tiling.count(), arrays[0].view.elements(),
              [&](int64_t begin, int64_t end) { tiling.Visit(begin, end, visit); });
}

void ForEachTileInOrder(std::span<const Array> arrays, TileVisitor visit) {
  const Tiling tiling(arrays);
  tiling.Visit(0, tiling.count(), visit);
}

void CopyArray(const Array& to, const Array& from, Narrowing narrowing) {
  ForEachTile(std::array{to, from}, [&](std::span<const Tile> tiles, Extent extent) {
    CopyTile(tiles[0], tiles[1], extent, narrowing);
  });
}

}  // namespace convlane::host
