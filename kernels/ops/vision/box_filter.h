// Which boxes a request wants. Device code includes this file.
#pragma once

#include <cstdint>

#include "kernels/ops/arithmetic.h"
#include "kernels/ops/dtype.h"
#include "kernels/ops/vision/frame_row.h"

namespace convlane {

// In the frame table it follows a FrameRow, and the wanted classes follow it, one bit each.
struct BoxFilter {
  float score_threshold = 0;  // Not negative.
  float iou_threshold = 0;

  CONVLANE_HOST_DEVICE bool Wants(int class_index) const {
    return (reinterpret_cast<const uint64_t*>(this + 1)[class_index / 64] >> class_index % 64 &
            1) != 0;
  }
};

CONVLANE_HOST_DEVICE inline const BoxFilter& FilterOf(const FrameRow& frame) {
  return *reinterpret_cast<const BoxFilter*>(&frame + 1);
}

constexpr int BoxFilterWords(int classes) {
  return static_cast<int>(sizeof(BoxFilter) / sizeof(int64_t)) + CeilDiv(classes, 64);
}

}  // namespace convlane
