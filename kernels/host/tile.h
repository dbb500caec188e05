// Small matrices of elements, and copies between any of their types and strides. Loops compute on
// rows of float or int64_t and leave everything else to these copies.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "kernels/ops/dtype.h"

namespace convlane::host {

// A few tiles of this many values fit in the first-level cache.
inline constexpr int kTileElements = 1024;

struct Extent {
  int rows = 1;
  int columns = 1;
};

// Strides count elements.
struct Tile {
  DType dtype = DType::kFloat32;
  std::byte* data = nullptr;
  int64_t row_stride = 0;
  int64_t column_stride = 1;

  std::byte* At(int64_t row, int64_t column) const {
    return data + (row * row_stride + column * column_stride) * SizeOf(dtype);
  }
  Tile Transposed() const { return {dtype, data, column_stride, row_stride}; }
};

// How a value gets into an integer type. All but kWrap, which is for integers, saturate.
enum class Narrowing : uint8_t { kNearestEven, kTowardZero, kWrap };

// Takes an extent of any size.
void CopyTile(const Tile& to, const Tile& from, Extent extent,
              Narrowing narrowing = Narrowing::kNearestEven);

// Rows of adjacent values.
template <class T>
struct Rows {
  T* data = nullptr;
  int64_t pitch = 0;

  T* operator[](int64_t row) const { return data + row * pitch; }
};

// Shows a tile of up to kTileElements as rows of T: in place if it can, or else through a copy.
template <class T>
class TileBuffer {
 public:
  static_assert(std::is_same_v<T, float> || std::is_same_v<T, int64_t>);

  Rows<const T> Read(const Tile& tile, Extent extent) {
    if (Fits(tile)) return {reinterpret_cast<const T*>(tile.data), tile.row_stride};
    if (tile.row_stride == 0) extent.rows = 1;
    CopyTile(Own(extent), tile, extent);
    return {values_.data(), extent.rows == 1 ? 0 : extent.columns};
  }

  // Where to compute the tile's values; Flush then puts them in it.
  Rows<T> Prepare(const Tile& tile, Extent extent) {
    if (Fits(tile)) return {reinterpret_cast<T*>(tile.data), tile.row_stride};
    return {values_.data(), extent.columns};
  }

  // Floats round and saturate, and integers wrap.
  void Flush(const Tile& tile, Extent extent) {
    if (Fits(tile)) return;
    CopyTile(tile, Own(extent), extent,
             IsFloat(kType) ? Narrowing::kNearestEven : Narrowing::kWrap);
  }

 private:
  static constexpr DType kType = std::is_same_v<T, float> ? DType::kFloat32 : DType::kInt64;

  static bool Fits(const Tile& tile) { return tile.dtype == kType && tile.column_stride == 1; }
  Tile Own(Extent extent) {
    return {kType, reinterpret_cast<std::byte*>(values_.data()), extent.columns};
  }

  alignas(64) std::array<T, kTileElements> values_;
};

// Calls `visit(T{})` with the unsigned integer that is as wide as `dtype`.
template <class Visitor>
void VisitWidth(DType dtype, Visitor&& visit) {
  switch (SizeOf(dtype)) {
    case 1:
      return visit(uint8_t{});
    case 2:
      return visit(uint16_t{});
    case 4:
      return visit(uint32_t{});
    default:
      return visit(uint64_t{});
  }
}

// Calls `visit(T{})` with the type in which values of `dtype` are computed.
template <class Visitor>
void VisitComputeType(DType dtype, Visitor&& visit) {
  return IsFloat(dtype) ? visit(float{}) : visit(int64_t{});
}

}  // namespace convlane::host
