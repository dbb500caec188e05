// The table of the primitives on frames, as their kernels read it.
#pragma once

#include <cstdint>

#include "kernels/ops/dtype.h"
#include "kernels/ops/vision/frame_row.h"

namespace convlane::cuda {

struct FrameTable {
  const int64_t* words;
  int64_t row_stride;

  CONVLANE_HOST_DEVICE const FrameRow& operator[](int64_t frame) const {
    return *reinterpret_cast<const FrameRow*>(words + frame * row_stride);
  }
};

}  // namespace convlane::cuda
