// The kernels of PrepareFrame and Detect, and their parameters. Strides count elements.
#pragma once

#include <cstdint>

#include "kernels/ops/vision/detect_formulas.h"
#include "kernels/ops/vision/frame_resampling.h"
#include "kernels/ops/vision/frame_row.h"
#include "kernels/ops/vision/vision.h"

namespace convlane::cuda {

struct FrameTable {
  const int64_t* words;
  int64_t row_stride;

  CONVLANE_HOST_DEVICE const FrameRow& operator[](int64_t frame) const {
    return *reinterpret_cast<const FrameRow*>(words + frame * row_stride);
  }
};

// Grid without antialiasing: tiles across, tiles down, frames.
struct PrepareFrameParams {
  static constexpr int kThreadsAcross = 64;
  static constexpr int kThreadsDown = 4;
  static constexpr int kRowsPerThread = 4;

  PrepareFrame op;
  FrameTable table;
  void* result;
  bool is_half;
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
  alignas(8) uint32_t patch[kPatchRows * kPatchPitch];
  alignas(8) uint32_t filtered[kPatchRows * kFilteredPitch];  // After the first pass.
  int down_weights[kTileRows][kPatchRows];
};

struct DetectParams {
  // Scoring. Grid: groups of anchors, frames.
  static constexpr int kAnchorsPerBlock = 32;
  static constexpr int kThreadsPerAnchor = 8;
  // Selecting. Grid: frames.
  static constexpr int kSelectThreads = 512;

  Detect op;
  FrameTable table;

  const void* head;
  bool is_half;
  bool channels_adjacent;  // Or else anchors are.
  int anchors;
  int64_t head_frame_stride;
  int64_t anchor_stride;
  int64_t channel_stride;

  // From scoring to selecting, each [N, slots]. Only candidates have a box and a class.
  int slots;  // classes_per_anchor for each anchor, and those are padded to whole blocks.
  Box* boxes;
  uint32_t* ranks;
  int* classes;

  float* result;
  int64_t result_frame_stride;
  int64_t result_row_stride;
  int64_t result_column_stride;
};

// The selecting kernel's dynamic shared memory.
struct SelectShared {
  Box kept_boxes[Detect::kMaxDetections];
  // The candidates. Those that are kept move to the front.
  uint64_t keys[Detect::kMaxCandidates];
  int kept_classes[Detect::kMaxDetections];
  int kept_after_warp[DetectParams::kSelectThreads / 32];
  int count;
};

using PrepareFrameKernel = void (*)(PrepareFrameParams);
using DetectKernel = void (*)(DetectParams);

PrepareFrameKernel GetPrepareFrameKernel(bool blends_edges);
PrepareFrameKernel GetResampleKernel();
DetectKernel GetScoreKernel();
DetectKernel GetSelectKernel();

}  // namespace convlane::cuda
