// Where a frame lies in a network's input. Sizes round as they do in the code that networks are
// trained with.
#pragma once

#include <cstdint>

#include "kernels/ops/vision/frame_row.h"

namespace convlane {

struct ImageSize {
  int width = 0;
  int height = 0;
};

enum class Fit : uint8_t {
  kStretch,
  kLetterboxTopLeft,   // YOLOX's.
  kLetterboxCentred,   // Ultralytics'.
  kCentreCrop,         // torchvision's, and timm's where the input is not square.
  kStretchAndCrop,     // timm's "squash".
  kLetterboxWarped,    // NanoDet's: centred, and not rounded to whole pixels.
  kLetterboxUnbiased,  // MMPose's UDP: a warp that puts the far edge on the last pixel.
  // With these the frame decides the input's size. It lies at the top left.
  kShrink,        // PaddleOCR's detector's.
  kLeastScaling,  // DPT's.
  kShorterSide,   // DETR's.
  kTextLine,      // PaddleOCR's recogniser's.
  kPad,           // As it is.
};

constexpr bool Warps(Fit fit) {
  return fit == Fit::kLetterboxWarped || fit == Fit::kLetterboxUnbiased;
}
constexpr bool Crops(Fit fit) { return fit == Fit::kCentreCrop || fit == Fit::kStretchAndCrop; }
constexpr bool FollowsTheFrame(Fit fit) { return fit >= Fit::kShrink; }

struct FitRule {
  Fit fit = Fit::kStretch;
  ImageSize target;
  double crop_fraction = 1;
  bool crop_rounds_down = false;  // And not to even, where a crop's margin is odd.
  // Coordinates go back by the gain that a letterbox aimed at, not by each side's after rounding.
  bool single_gain = false;
  // If not 0, the input is padded no further than it takes to differ from `target` by a multiple of
  // this. For kPad, `target` is zero. The other fits that follow the frame round its sides to a
  // multiple of this; with 0, kTextLine keeps to `target`.
  int size_multiple = 0;
};

// The network's input for this frame alone.
ImageSize InputSize(const FrameFormat& frame, const FitRule& rule);

// `input` is at least InputSize(frame, rule).
Placement Place(const FrameFormat& frame, const FitRule& rule, ImageSize input);

}  // namespace convlane
