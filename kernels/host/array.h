// Views with their memory, and the walk that cuts them into tiles.
#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "kernels/host/tile.h"
#include "kernels/ops/tensor.h"
#include "kernels/ops/view.h"

namespace convlane::host {

// Does not own its buffer.
struct Array {
  std::byte* buffer = nullptr;
  View view;

  static Array Of(Tensor& tensor) {
    return {tensor.mutable_bytes().data(), View::Dense(tensor.type())};
  }

  template <class T = std::byte>
  T* data() const {
    return reinterpret_cast<T*>(buffer + view.offset * SizeOf(view.dtype));
  }
  Array BroadcastTo(const Dims& shape) const { return {buffer, view.BroadcastTo(shape)}; }
  Array Sliced(int axis, int64_t start, int64_t count) const {
    return {buffer, view.Sliced(axis, start, count)};
  }
};

// A view without gaps, of `view`'s type and shape, whose axes lie in the same order.
View Compacted(const View& view);

inline constexpr int kMaxArrays = 6;
using TileVisitor = absl::FunctionRef<void(std::span<const Tile>, Extent)>;

// Cuts arrays of one shape into matching tiles of at most kTileElements, in about the order of the
// first one's memory. Tiles are shared among threads as by ParallelFor; `cost` is the
// number of elements that the visitor touches for each of theirs.
void ForEachTile(std::span<const Array> arrays, TileVisitor visit, int64_t cost = 1);
// The same, where each row is a whole line along `axis`, which has at most kTileElements.
void ForEachTileOfLines(std::span<const Array> arrays, int axis, TileVisitor visit);
// ForEachTile, in order, on the calling thread.
void ForEachTileInOrder(std::span<const Array> arrays, TileVisitor visit);

void CopyArray(const Array& to, const Array& from, Narrowing narrowing = Narrowing::kNearestEven);

// out = formula(inputs...), computed in T, on arrays of one shape. `out` may be an input.
template <class T, class Formula, class... Arrays>
void Map(const Array& out, Formula formula, const Arrays&... inputs) {
  ForEachTile(std::array{out, inputs...}, [&](std::span<const Tile> tiles, Extent extent) {
    std::array<TileBuffer<T>, 1 + sizeof...(inputs)> buffers;
    const Rows<T> to = buffers[0].Prepare(tiles[0], extent);
    [&]<size_t... kInput>(std::index_sequence<kInput...>) {
      const std::array from = {buffers[kInput + 1].Read(tiles[kInput + 1], extent)...};
      for (int row = 0; row < extent.rows; ++row) {
#pragma omp simd
        for (int i = 0; i < extent.columns; ++i) to[row][i] = formula(from[kInput][row][i]...);
      }
    }(std::index_sequence_for<Arrays...>());
    buffers[0].Flush(tiles[0], extent);
  });
}

}  // namespace convlane::host
