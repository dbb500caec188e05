// Walks, reads and writes the elements of any view.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "kernels/ops/view.h"

namespace convlane::oracle {

using Index = std::array<int64_t, kMaxRank>;

// Calls `visit(index)` in row-major order, for the first index and each `every`th after it.
template <class Visitor>
void ForEachIndex(const Dims& shape, int64_t every, const Visitor& visit) {
  Index index{};
  for (int64_t left = Product(shape); left > 0; left -= every) {
    visit(index);
    int64_t carry = every;
    for (int axis = static_cast<int>(shape.size()) - 1; axis >= 0; --axis) {
      index[axis] += carry;
      if (index[axis] < shape[axis]) break;
      carry = index[axis] / shape[axis];
      index[axis] %= shape[axis];
    }
  }
}

inline int64_t OffsetOf(const View& view, const Index& index) {
  int64_t offset = view.offset;
  for (int axis = 0; axis < view.rank(); ++axis) offset += index[axis] * view.strides[axis];
  return offset;
}

// Calls `visit(offset)` for each element, in the order of memory.
template <class Visitor>
void ForEachOffset(const View& view, const Visitor& visit) {
  View rows = Coalesce({view}).front();
  const int64_t length = std::exchange(rows.shape.back(), 1);
  const int64_t stride = rows.strides.back();
  ForEachIndex(rows.shape, 1, [&](const Index& row) {
    const int64_t first = OffsetOf(rows, row);
    for (int64_t i = 0; i < length; ++i) visit(first + i * stride);
  });
}

inline double Load(DType dtype, const std::byte* buffer, int64_t offset) {
  // By way of float, which the processor converts to and from in one instruction.
  if (dtype == DType::kFloat16) {
    const volatile float value = reinterpret_cast<const Half*>(buffer)[offset];
    return value;
  }
  // As a byte, for a wrong result may be neither 0 nor 1.
  return VisitDType(dtype == DType::kBool ? DType::kUint8 : dtype, [&]<class T>(T) {
    return static_cast<double>(reinterpret_cast<const T*>(buffer)[offset]);
  });
}

// `value` is within the type's range.
inline void Store(DType dtype, std::byte* buffer, int64_t offset, float value) {
  VisitDType(dtype,
             [&]<class T>(T) { reinterpret_cast<T*>(buffer)[offset] = static_cast<T>(value); });
}

}  // namespace convlane::oracle
