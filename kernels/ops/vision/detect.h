// The three primitives that turn a detector's head into boxes. Device code includes this file.
//
// Each reads the frame table first (see prepare_frame.h), with a BoxFilter after each FrameRow.
// The head is FP32 or FP16 [N, anchors, channels]. The candidates are three tensors:
//   ranks    INT32 [N, slots]     the bits of the score, or one of Candidate's two other ranks
//   boxes    FP32 [N, slots, 4]   corners in the network's pixels
//   classes  INT32 [N, slots]
// A slot has a box and a class only where its rank is a score.
#pragma once

#include <array>
#include <cstdint>

#include "kernels/ops/arithmetic.h"
#include "kernels/ops/primitive.h"

namespace convlane {

// A detector's head, and what is to be made of it.
struct Detect {
  static constexpr int kMaxCandidates = 4096;
  static constexpr int kMaxDetections = 1024;
  static constexpr int kMaxClasses = 1 << 16;
  static constexpr int kMaxClassesPerAnchor = 16;
  static constexpr int kMaxAnchors = 1 << 24;  // The result holds them as FP32.
  static constexpr int kMaxGrids = 6;
  static constexpr int kAbsent = -1;
  static constexpr int kSlotMultiple = 4;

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
  enum Column : uint8_t { kX1, kY1, kX2, kY2, kScore, kClass, kAnchor, kKeypoints };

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
  // Anchor a has the slots from a * classes_per_anchor on. A few spare ones may follow the last.
  constexpr int64_t Slots(int64_t anchors) const {
    return RoundUp(anchors, kSlotMultiple) * classes_per_anchor;
  }
};

// table, head -> candidates
// Each of an anchor's best `classes_per_anchor` is a candidate if it is wanted and scores above the
// threshold.
struct DecodeBoxes {
  Detect detect;
};

// table, candidates -> chosen, INT32 [N, kFirstSlot + max_detections]
// The best `max_candidates` are suppressed, best first and equals by rising slot. A frame's row is
// its Detect::Summary, the slots of the `count` boxes that are left, and zeros.
struct SelectBoxes {
  enum Input : uint8_t { kTable, kRanks, kBoxes, kClasses };
  static constexpr int kFirstSlot = Detect::kNonFinite + 1;

  bool suppress = true;
  bool class_agnostic = false;
  int max_candidates = Detect::kMaxCandidates;
  int max_detections = 0;

  static constexpr SelectBoxes For(const Detect& detect) {
    return {detect.suppress, detect.class_agnostic, detect.max_candidates, detect.max_detections};
  }
};

// table, candidates, chosen, head -> FP32 [N, 1 + max_detections, columns()]
// Row 0 of a frame is its Detect::Summary, the next `count` are its detections in the frame's
// pixels, and the rest are zero. `chosen` must be SelectBoxes' result for those candidates.
struct GatherBoxes {
  enum Input : uint8_t { kTable, kRanks, kBoxes, kClasses, kChosen, kHead };

  Detect detect;
};

const Rules<DecodeBoxes>& RulesOf(const DecodeBoxes&);
const Rules<SelectBoxes>& RulesOf(const SelectBoxes&);
const Rules<GatherBoxes>& RulesOf(const GatherBoxes&);

}  // namespace convlane
