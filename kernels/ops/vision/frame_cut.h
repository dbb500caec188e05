// A part of a frame that a network sees as a frame of its own: a region, a tile or an object.
#pragma once

#include "kernels/ops/vision/frame_row.h"

namespace convlane {

struct FramePoint {
  double x = 0;
  double y = 0;
};

struct Cut {
  static Cut Whole(const FrameFormat& frame) { return {frame.width, frame.height}; }

  Cut Part(int left, int top, int part_width, int part_height) const;
  FramePoint ToFrame(FramePoint point) const {
    return {origin.x + point.x * across.x + point.y * down.x,
            origin.y + point.x * across.y + point.y * down.y};
  }
  FrameFormat FormatIn(FrameFormat frame) const;
  // The row that reads it from `frame`'s pixels, where they lie. `placement` is the cut's own.
  FrameRow RowIn(const void* data, const FrameFormat& frame, const Placement& placement) const;

  int width = 0;
  int height = 0;
  FramePoint origin;
  // A crop is whole pixels inside the frame. A warp may lie anywhere, at any scale and angle, and
  // needs PrepareFrame's kLinearWarp.
  bool is_warp = false;
  FramePoint across = {1, 0};  // In the frame, from one of its pixels to the next.
  FramePoint down = {0, 1};
};

}  // namespace convlane
