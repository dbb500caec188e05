// Where a frame is, and how it lies in a network's input. Device code includes this file.
#pragma once

#include <cstdint>

namespace convlane {

// kNv12 is `height` rows of luma, then height / 2 rows of U, V pairs, all at one pitch.
enum class PixelFormat : uint8_t { kRgb, kBgr, kGrey, kNv12 };
enum class YuvMatrix : uint8_t { kBt601, kBt709 };

// How a frame's bytes are laid out.
struct FrameFormat {
  static constexpr int kMaxSide = 1 << 15;

  int width = 0;
  int height = 0;
  int pitch_bytes = 0;
  PixelFormat pixels = PixelFormat::kRgb;
  uint8_t bits = 8;  // Samples of more than 8 are stored as UINT16. NV12 has 8.
  YuvMatrix matrix = YuvMatrix::kBt601;
  bool full_range : 1 = false;
  // Luma below black darkens a colour further, as in FFmpeg. OpenCV takes it for black.
  bool keeps_footroom : 1 = false;

  constexpr int64_t bytes() const {
    return int64_t{pitch_bytes} * (pixels == PixelFormat::kNv12 ? height / 2 * 3 : height);
  }
};

// Where a frame lies along one axis of the network's input.
struct AxisPlacement {
  // Pixels from `begin` to before `end` show the frame; the rest are padding.
  int begin = 0;
  int end = 0;
  // Pixel i is sampled at first_sample + (i - begin) * step, counted in the frame's pixels.
  float first_sample = 0;
  float step = 1;
  // A coordinate c that the network gives is (c - origin) * to_frame in the frame.
  float origin = 0;
  float to_frame = 1;
  // For antialiasing, in Pillow's precision: the centre of pixel i lies
  // (first_centre + i - begin) * exact_step from the frame's edge.
  double first_centre = 0.5;
  double exact_step = 1;
};

struct Placement {
  AxisPlacement x;
  AxisPlacement y;
  // Only a warp turns the frame: each row after y.begin moves the samples' x by `x_per_row`, and
  // each column after x.begin their y by `y_per_column`.
  float x_per_row = 0;
  float y_per_column = 0;
};

// What a crop leaves of a larger frame.
struct CropMargins {
  int left = 0;
  int top = 0;
  int bottom = 0;
};

// A row of zeros is a frame that is all padding and has no detections: it fills a batch. What the
// answer's own primitives need, such as a BoxFilter, follows it in the table.
struct FrameRow {
  const void* data = nullptr;  // In the device's memory, aligned for a sample.
  FrameFormat format;
  Placement placement;
  // A crop of NV12 keeps the whole frame's address, since its chroma lies after all the luma.
  CropMargins nv12_margins;
};

inline constexpr int kFrameRowWords = sizeof(FrameRow) / sizeof(int64_t);

}  // namespace convlane
