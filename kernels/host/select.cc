// The primitives that pick elements along one axis: Gather, TopK, ArgMax and ArgMin.
#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "kernels/host/loops.h"
#include "kernels/ops/formulas.h"
#include "kernels/ops/primitives/eight_bits.h"

namespace convlane::host {
namespace {

template <class T>
void GatherTile(std::span<const Tile> tiles, Extent extent, int64_t size, int64_t stride) {
  const Tile& out = tiles[0];
  const Tile& x = tiles[1];
  TileBuffer<int64_t> buffer;
  const bool whole_rows = tiles[2].column_stride == 0;
  const Rows<const int64_t> indices =
      buffer.Read(tiles[2], {extent.rows, whole_rows ? 1 : extent.columns});
  for (int row = 0; row < extent.rows; ++row) {
    T* to = reinterpret_cast<T*>(out.At(row, 0));
    const T* from = reinterpret_cast<const T*>(x.At(row, 0));
    if (whole_rows && out.column_stride == 1 && x.column_stride == 1) {
      std::copy_n(from + GatherIndex(*indices[row], size) * stride, extent.columns, to);
      continue;
    }
    for (int i = 0; i < extent.columns; ++i) {
      const int64_t index = GatherIndex(indices[row][whole_rows ? 0 : i], size);
      to[i * out.column_stride] = from[i * x.column_stride + index * stride];
    }
  }
}

void LookUp(const Array& codes, const Array& given, const Array& out) {
  std::array<uint8_t, kCodeCount> table;
  for (int code = 0; code < kCodeCount; ++code)
    table[code] = given.data<uint8_t>()[code * given.view.strides[0]];
  ForEachTile(std::array{out, codes}, [&](std::span<const Tile> tiles, Extent extent) {
    const int64_t to_stride = tiles[0].column_stride;
    const int64_t from_stride = tiles[1].column_stride;
    const uint8_t* entries = table.data();
    for (int row = 0; row < extent.rows; ++row) {
      auto* to = reinterpret_cast<uint8_t*>(tiles[0].At(row, 0));
      const auto* from = reinterpret_cast<const uint8_t*>(tiles[1].At(row, 0));
#pragma GCC unroll 8
      for (int i = 0; i < extent.columns; ++i) to[i * to_stride] = entries[from[i * from_stride]];
    }
  });
}

template <class T>
Tile TileOf(std::vector<T>& values) {
  return {std::is_same_v<T, float> ? DType::kFloat32 : DType::kInt64,
          reinterpret_cast<std::byte*>(values.data())};
}

// Calls `visit(values, lines)` for each line along `axis`, with the values of the first array and
// the same line of every array.
template <class T, class Visitor>
void ForEachLine(Arrays arrays, int axis, Visitor visit) {
  const int length = static_cast<int>(arrays[0].view.shape[axis]);
  std::vector<Array> starts;
  for (const Array& array : arrays) starts.push_back(array.Sliced(axis, 0, 1));
  const auto visit_tile = [&](std::span<const Tile> tiles, Extent extent) {
    std::vector<T> values(length);
    std::array<Tile, kMaxArrays> lines;
    for (int row = 0; row < extent.rows; ++row) {
      for (int column = 0; column < extent.columns; ++column) {
        for (size_t i = 0; i < tiles.size(); ++i) {
          lines[i] = {tiles[i].dtype, tiles[i].At(row, column), 0, arrays[i].view.strides[axis]};
        }
        CopyTile(TileOf(values), lines[0], {.columns = length});
        visit(values, lines);
      }
    }
  };
  ForEachTile(starts, visit_tile, length);
}

template <class T>
void RankLine(const TopK& op, const std::vector<T>& values, const Tile& out, const Tile& indices) {
  std::vector<Ranked<T>> ranked(values.size());
  for (int i = 0; i < std::ssize(values); ++i) ranked[i] = {values[i], i};
  const auto before = [&](Ranked<T> a, Ranked<T> b) { return RanksBefore(a, b, op.largest); };
  if (op.k < std::ssize(ranked)) {
    std::ranges::partial_sort(ranked, ranked.begin() + op.k, before);
  } else {
    // NonZero ranks flags, which are in order once the best are at the front.
    const T top = std::ranges::min(ranked, before).value;
    const auto rest =
        std::ranges::stable_partition(ranked, [&](Ranked<T> each) { return each.value == top; });
    if (!std::ranges::is_sorted(rest, before)) std::ranges::sort(rest, before);
  }
  std::vector<T> best(op.k);
  for (int i = 0; i < op.k; ++i) {
    best[i] = ranked[i].value;
    *reinterpret_cast<int64_t*>(indices.At(0, i)) = ranked[i].index;
  }
  CopyTile(out, TileOf(best), {.columns = static_cast<int>(op.k)});
}

}  // namespace

void Compute(const Gather& op, Arrays inputs, Arrays outputs) {
  if (IsLookup(op)) return LookUp(inputs[0], inputs[1], outputs[0]);
  const View& x = inputs[0].view;
  const Array first = inputs[0].Sliced(op.axis, 0, 1).BroadcastTo(outputs[0].view.shape);
  ForEachTile(std::array{outputs[0], first, inputs[1]},
              [&](std::span<const Tile> tiles, Extent extent) {
                VisitWidth(x.dtype, [&]<class T>(T) {
                  GatherTile<T>(tiles, extent, x.shape[op.axis], x.strides[op.axis]);
                });
              });
}

void Compute(const TopK& op, Arrays inputs, Arrays outputs) {
  VisitComputeType(inputs[0].view.dtype, [&]<class T>(T) {
    ForEachLine<T>(std::array{inputs[0], outputs[0], outputs[1]}, op.axis,
                   [&](const std::vector<T>& values, std::span<const Tile> lines) {
                     RankLine(op, values, lines[1], lines[2]);
                   });
  });
}

void FindBest(const Array& x, int axis, bool largest, const Array& indices) {
  VisitComputeType(x.view.dtype, [&]<class T>(T) {
    ForEachLine<T>(std::array{x, indices}, axis,
                   [&](const std::vector<T>& values, std::span<const Tile> lines) {
                     Ranked<T> best = {values[0], 0};
                     for (int i = 1; i < std::ssize(values); ++i) {
                       if (ArgPrefers({values[i], i}, best, largest)) best = {values[i], i};
                     }
                     int64_t index = best.index;
                     CopyTile(lines[1], {DType::kInt64, reinterpret_cast<std::byte*>(&index)}, {});
                   });
  });
}

}  // namespace convlane::host
