// Takes nearly all of IntactBaselineJpeg's work off the host.
#pragma once

#include <array>
#include <cstddef>

#include "kernels/picture/jpeg_walk.h"

namespace convlane::cuda {

// A JpegGuesser. It sleeps meanwhile, and any thread may call it. If the GPU cannot help, the
// stretches stay as they are.
void GuessJpegStretches(const JpegWalk& walk);

struct JpegGuessParams {
  static constexpr size_t kMostWalks = 16;

  std::array<JpegWalk, kMostWalks> walks;
};

auto JpegGuessKernel() -> void (*)(JpegGuessParams);

}  // namespace convlane::cuda
