// Which pixels GridSample reads for a position, for the host and the device.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>

#include "kernels/ops/dtype.h"
#include "kernels/ops/primitives/grid_sample.h"

namespace convlane {

struct SampledAxis {
  int size = 1;
  int stride = 0;
};

// Along one axis. A tap in zero padding has no weight, and must not be read.
template <int kTaps>
struct AxisTaps {
  CONVLANE_HOST_DEVICE AxisTaps(const GridSample& op, float position, SampledAxis axis) {
    constexpr float kFar = 1 << 30;  // Keeps an int in range. NaN too goes that far.
    const auto size = static_cast<float>(axis.size);
    float at = op.align_corners ? (position + 1) / 2 * (size - 1) : ((position + 1) * size - 1) / 2;
    at = fminf(fmaxf(at, -kFar), kFar);
    const float base = kTaps == 1 ? rintf(at) : floorf(at);
    for (int i = 0; i < kTaps; ++i) {
      const int step = i - (kTaps - 1) / 2;
      const int index = Padded(op, static_cast<int>(base) + step, axis.size);
      const bool inside = index >= 0 && index < axis.size;
      offsets[i] = inside ? int64_t{index} * axis.stride : 0;
      weights[i] = inside ? Weight(fabsf(at - base - static_cast<float>(step))) : 0;
    }
  }

  std::array<int64_t, kTaps> offsets = {};
  std::array<float, kTaps> weights = {};

 private:
  CONVLANE_HOST_DEVICE static float Weight(float distance) {
    constexpr float kA = -0.75F;
    if constexpr (kTaps == 1) return 1;
    if constexpr (kTaps == 2) return 1 - distance;
    return distance <= 1 ? ((kA + 2) * distance - (kA + 3)) * distance * distance + 1
                         : ((distance - 5) * distance + 8) * distance * kA - 4 * kA;
  }

  CONVLANE_HOST_DEVICE static int Padded(const GridSample& op, int index, int size) {
    if (op.padding == GridSample::Padding::kZeros || (index >= 0 && index < size)) return index;
    if (op.padding == GridSample::Padding::kBorder || size == 1) return index < 0 ? 0 : size - 1;
    // The mirrors stand on the outer pixels, or beside them.
    const int beside = op.align_corners ? 0 : 1;
    const unsigned period = 2U * (size - 1 + beside);
    const unsigned folded = (index < 0 ? -index - beside : index) % period;
    return static_cast<int>(folded < size ? folded : period - beside - folded);
  }
};

// Calls `visit(offset, weight)` for each tap of a position that counts. `position(i)` is its
// coordinate on `axes[i]`, which are innermost first.
template <int kTaps, int kAxes, class Position, class Visitor>
CONVLANE_HOST_DEVICE void ForEachTap(const GridSample& op, const SampledAxis* axes,
                                     Position position, Visitor visit) {
  const auto taps_on = [&](int i) {
    return AxisTaps<kTaps>(op, i < kAxes ? position(i) : 0, axes[i]);
  };
  const AxisTaps<kTaps> taps[] = {taps_on(0), taps_on(1), taps_on(2)};
  constexpr int kCount = kTaps * (kAxes > 1 ? kTaps : 1) * (kAxes > 2 ? kTaps : 1);
#ifdef __CUDA_ARCH__
#pragma unroll
#endif
  for (int tap = 0; tap < kCount; ++tap) {
    int64_t offset = 0;
    float weight = 1;
    for (int axis = 0, rest = tap; axis < kAxes; ++axis, rest /= kTaps) {
      offset += taps[axis].offsets[rest % kTaps];
      weight *= taps[axis].weights[rest % kTaps];
    }
    if (weight != 0) visit(offset, weight);
  }
}

// Returns `visit.template operator()<taps, axes>()`.
template <class Visitor>
auto VisitTapsAndAxes(const GridSample& op, int axes, Visitor visit) {
  const auto with_taps = [&]<int kTaps>() {
    if (axes == 1) return visit.template operator()<kTaps, 1>();
    if (axes == 2) return visit.template operator()<kTaps, 2>();
    return visit.template operator()<kTaps, 3>();
  };
  if (op.taps() == 1) return with_taps.template operator()<1>();
  if (op.taps() == 2) return with_taps.template operator()<2>();
  return with_taps.template operator()<4>();
}

}  // namespace convlane
