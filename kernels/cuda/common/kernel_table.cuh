// Instantiates a kernel for each row of a table of tiles.
#pragma once

#include <array>
#include <cstddef>
#include <utility>

namespace convlane::cuda {

// Returns `kernel_of(std::integral_constant<int, index>())`.
template <size_t kRows, class KernelOf>
auto KernelInRow(int index, KernelOf kernel_of) {
  return [&]<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    return std::array{kernel_of(std::integral_constant<int, kIndex>())...}[index];
  }(std::make_integer_sequence<int, kRows>());
}

}  // namespace convlane::cuda
