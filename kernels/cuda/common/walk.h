// How kernels find their operands' elements. Plain data, filled in on the host (see views.h).
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "kernels/cuda/common/divisor.h"
#include "kernels/ops/dtype.h"

namespace convlane::cuda {

// The widest load or store.
inline constexpr int kPackBytes = 16;
// Kernels that take either float type move this many adjacent values at once, or else one.
inline constexpr int kFloatLanes = 8;

// An operand's element (0, 0, ...).
struct Array {
  void* data = nullptr;
  DType dtype = DType::kFloat32;
};

// Turns an element's number into its offset in each of several views of one shape.
template <int kViews>
struct Walk {
  static constexpr int kMaxAxes = 8;
  using Offsets = std::array<int64_t, kViews>;

  // Innermost first.
  struct Axis {
    Divisor size;
    std::array<int, kViews> strides{};
  };

  // Several numbers at once share the loop, and hide one another's latency.
  template <std::size_t kCount>
  constexpr std::array<Offsets, kCount> At(std::array<int, kCount> numbers) const {
    std::array<Offsets, kCount> offsets{};
    const auto advance = [&](std::size_t i, int position, const Axis& axis) {
      for (int view = 0; view < kViews; ++view) {
        offsets[i][view] += int64_t{position} * axis.strides[view];
      }
    };
#ifdef __CUDA_ARCH__
#pragma unroll 1
#endif
    for (int axis = 0; axis < inner_axes; ++axis) {
      for (std::size_t i = 0; i < kCount; ++i) {
        const auto [rest, position] = inner[axis].size.Divide(numbers[i]);
        advance(i, position, inner[axis]);
        numbers[i] = rest;
      }
    }
    for (std::size_t i = 0; i < kCount; ++i) advance(i, numbers[i], outermost);
    return offsets;
  }
  constexpr Offsets At(int number) const { return At(std::array{number})[0]; }

  int count = 1;
  int inner_axes = 0;
  Axis outermost;
  std::array<Axis, kMaxAxes - 1> inner;
};

}  // namespace convlane::cuda
