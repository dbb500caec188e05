// Reads the table of the primitives on frames.
#pragma once

#include <cstdint>

#include "absl/log/check.h"
#include "kernels/host/array.h"
#include "kernels/ops/vision/frame_row.h"

namespace convlane::host {

inline const FrameRow& RowOf(const Array& table, int64_t frame) {
  CHECK_EQ(table.view.strides[1], 1);
  return *reinterpret_cast<const FrameRow*>(table.data<int64_t>() + frame * table.view.strides[0]);
}

}  // namespace convlane::host
