// The kernels of PrepareFrame, and their parameters. Strides count elements.
#pragma once

#include <cstdint>

#include "kernels/cuda/common/walk.h"
#include "kernels/cuda/vision/frame_table.h"
#include "kernels/ops/vision/frame_resampling.h"
#include "kernels/ops/vision/frame_row.h"
#include "kernels/ops/vision/prepare_frame.h"

namespace convlane::cuda {

// Grid without antialiasing: tiles across, tiles down, frames.
struct PrepareFrameParams {
  static constexpr int kThreadsAcross = 64;
  static constexpr int kThreadsDown = 4;
  static constexpr int kRowsPerThread = 4;

  PrepareFrame op;
  FrameTable table;
  Array result;
  int64_t frame_stride;
  int64_t channel_stride;
  int64_t row_stride;
  int64_t column_stride;
};

// The antialiasing kernel's dynamic shared memory. Grid: tiles, 1, frames.
struct ResampleShared {
  static constexpr int kTileColumns = 8;
  static constexpr int kTileRows = 16;
  static constexpr int kThreads = 32 * kTileColumns;
  static constexpr int kPatchColumns = 96;
  static constexpr int kPatchRows = 96;
  // Odd, so that lanes on adjacent rows meet different banks.
  static constexpr int kPatchPitch = kPatchColumns + 1;
  static constexpr int kFilteredPitch = kTileColumns + 1;

  // One thread works these out, and they take none of the others' registers.
  FrameRow frame;
  Passes passes;
  int tile_x;
  int tile_y;
  FilterWindow columns;  // Of the frame, that the tile spans.
  FilterWindow rows;

  alignas(16) int across_weights[kTileColumns][kPatchColumns];
  uint32_t patch[kPatchRows * kPatchPitch];
  uint64_t filtered[kPatchRows * kFilteredPitch];  // After the first pass.
  int down_weights[kTileRows][kPatchRows];
};

using PrepareFrameKernel = void (*)(PrepareFrameParams);

PrepareFrameKernel GetPrepareFrameKernel(bool warps);
PrepareFrameKernel GetResampleKernel();

}  // namespace convlane::cuda
