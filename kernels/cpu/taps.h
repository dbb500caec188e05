// Which taps of a window fall on the input.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/ops/arithmetic.h"
#include "kernels/ops/window.h"

namespace convlane::cpu {

struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return std::max<int64_t>(end - begin, 0); }
};

// The i in [0, count) for which first + i * step is in [0, size).
inline Range Inside(int64_t first, int64_t step, int64_t count, int64_t size) {
  if (first >= 0 && first + (count - 1) * step < size) return {0, count};
  return {first < 0 ? CeilDiv(-first, step) : 0,
          first < size ? std::min(count, CeilDiv(size - first, step)) : 0};
}

inline int64_t InputOf(const Window& window, int64_t out, int64_t tap) {
  return out * window.stride() - window.pad_before() + tap * window.dilation();
}

inline Range TapsInside(const Window& window, int64_t out) {
  return Inside(InputOf(window, out, 0), window.dilation(), window.taps(), window.in());
}

}  // namespace convlane::cpu
