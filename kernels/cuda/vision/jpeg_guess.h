// Takes nearly all of IntactBaselineJpeg's work off the host.
#pragma once

#include <array>
#include <cstddef>

#include "media/picture/jpeg_walk.h"

namespace convlane::cuda {

// Any thread may use it, and sleeps while the GPU guesses.
const JpegGuesser& GpuJpegGuesser();

struct JpegGuessParams {
  static constexpr size_t kMostWalks = 16;

  std::array<JpegWalk, kMostWalks> walks;
};

auto JpegGuessKernel() -> void (*)(JpegGuessParams);

}  // namespace convlane::cuda
