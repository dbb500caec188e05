// Takes nearly all the work of checking a JPEG's codes off the host.
#pragma once

#include <array>
#include <cstddef>

#include "media/picture/jpeg_walk.h"

namespace convlane::nvjpeg {

struct GuessParams {
  static constexpr size_t kMostWalks = 16;

  std::array<JpegWalk, kMostWalks> walks;
};

auto GuessKernel() -> void (*)(GuessParams);

}  // namespace convlane::nvjpeg
