// The two primitives at the ends of a network that takes frames. Device code includes this file.
//
// Both read `table`, INT64 [N, words]. Each row is a FrameRow and, for Detect, a BoxFilter.
// It holds all that differs from one frame to the next, so that one plan serves every frame.
#pragma once

#include <array>
#include <cstdint>

#include "kernels/ops/primitive.h"

namespace convlane {

// table -> [N, 1 or 3, height, width], FP32 or FP16: each frame resized, padded and normalised.
struct PrepareFrame {
  enum class Colour : uint8_t { kRgb, kBgr, kGrey };
  enum class Interpolation : uint8_t {
    kLinear,      // OpenCV's resize: between the four nearest pixels, with no antialiasing.
    kLinearWarp,  // OpenCV's warps: the same, but the frame's edges blend into the padding.
    kBilinear,    // Pillow's two filters, which widen as they shrink.
    kBicubic,
  };

  int height = 0;
  int width = 0;
  Colour colour = Colour::kRgb;
  Interpolation interpolation = Interpolation::kLinear;
  float pad_level = 0;
  // A level from 0 to 255 becomes level * scale + bias, by the result's channels.
  std::array<float, 3> scale = {1, 1, 1};
  std::array<float, 3> bias = {0, 0, 0};

  constexpr int channels() const { return colour == Colour::kGrey ? 1 : 3; }
  constexpr bool antialiases() const { return interpolation >= Interpolation::kBilinear; }
};

// table, head [N, anchors, channels] (FP32 or FP16) -> FP32 [N, 1 + max_detections, columns()]
// Each of an anchor's best `classes_per_anchor` is a candidate if it is wanted and scores above the
// threshold. The best `max_candidates` are suppressed, best first and equals by rising anchor. Row
// 0 of a frame's result is its Summary, the next `count` are its detections, and the rest are zero.
struct Detect {
  static constexpr int kMaxCandidates = 4096;
  static constexpr int kMaxDetections = 1024;
  static constexpr int kMaxClasses = 1 << 16;
  static constexpr int kMaxClassesPerAnchor = 16;
  static constexpr int kMaxGrids = 6;
  static constexpr int kAbsent = -1;

  enum class Boxes : uint8_t {
    kCorners,      // x1, y1, x2, y2 in the network's pixels.
    kCentreSize,   // x, y, width, height in the network's pixels.
    kCellOffsets,  // centre = (t + cell) * stride, size = exp(t) * stride. Keypoints as the centre.
    kSideBins,     // `bins` logits for each side's distance, in strides, from the cell's middle.
  };
  // Anchors are the cells of each grid in turn, row by row.
  struct Grid {
    int stride = 0;
    int rows = 0;
    int columns = 0;
  };
  // The result's columns.
  enum Summary : uint8_t { kCount, kTruncated, kNonFinite };
  enum Column : uint8_t { kX1, kY1, kX2, kY2, kScore, kClass, kKeypoints };

  Boxes boxes = Boxes::kCorners;
  int bins = 1;
  int grid_count = 0;  // For kCellOffsets and kSideBins.
  std::array<Grid, kMaxGrids> grids = {};

  // Where things lie among the head's channels. The box comes first.
  int objectness_at = kAbsent;  // Multiplies the score.
  int scores_at = 4;            // One for each class, unless `class_at` names the class.
  int class_at = kAbsent;
  int keypoints_at = kAbsent;

  int classes = 1;
  int keypoints = 0;
  int keypoint_values = 2;  // x, y and perhaps a confidence.
  int classes_per_anchor = 1;
  bool root_score = false;      // The score is the square root of objectness times the class's.
  bool suppress = true;         // False for a head that needs no NMS.
  bool class_agnostic = false;  // Boxes suppress those of other classes too.
  bool clip = false;            // Boxes to the frame.
  bool clip_keypoints = false;
  int max_candidates = kMaxCandidates;
  int max_detections = 300;

  constexpr int score_count() const { return class_at == kAbsent ? classes : 1; }
  constexpr int columns() const { return kKeypoints + keypoints * keypoint_values; }
};

const Rules<PrepareFrame>& RulesOf(const PrepareFrame&);
const Rules<Detect>& RulesOf(const Detect&);

}  // namespace convlane
