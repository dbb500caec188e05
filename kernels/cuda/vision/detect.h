// The parameters of the kernels that decode, select and gather boxes. Strides count elements.
#pragma once

#include <cstdint>

#include "kernels/cuda/common/walk.h"
#include "kernels/cuda/vision/frame_table.h"
#include "kernels/ops/vision/detect_formulas.h"

namespace convlane::cuda {

// Each kernel uses the parts that its primitive has.
struct DetectParams {
  // Decoding. Grid: groups of anchors, frames.
  static constexpr int kAnchorsPerBlock = 32;
  static constexpr int kThreadsPerAnchor = 8;
  // Selecting and gathering. Grid: frames.
  static constexpr int kSelectThreads = 512;

  Detect op;
  SelectBoxes select;
  FrameTable table;

  Array head;
  bool channels_adjacent;  // Or else anchors are.
  int anchors;
  int64_t head_frame_stride;
  int64_t anchor_stride;
  int64_t channel_stride;

  // Each is dense, [N, slots].
  int slots;
  uint32_t* ranks;
  Box* boxes;
  int* classes;

  int* chosen;  // Dense.

  float* result;  // Selecting gathers too, unless this is null.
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

using DetectKernel = void (*)(DetectParams);

DetectKernel GetDecodeKernel();
DetectKernel GetSelectKernel();
DetectKernel GetGatherKernel();

}  // namespace convlane::cuda
