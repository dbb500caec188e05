// What PrepareFrame does when it antialiases, on the host and the device.
//
// It follows Pillow: convert to RGB or luma, filter along the rows, round and clip to the frame's
// own levels, and then do the same down the columns. Weights have Pillow's fixed point, so that the
// levels are the same too.
#pragma once

#include <cmath>
#include <cstdint>

#include "kernels/ops/dtype.h"
#include "kernels/ops/vision/frame_formulas.h"
#include "kernels/ops/vision/frame_row.h"
#include "kernels/ops/vision/prepare_frame.h"

namespace convlane {

inline constexpr int kWeightBits = 22;

// The frame's pixels from `first` to before `end` that make up one pixel of the result.
struct FilterWindow {
  int first = 0;
  int end = 0;
  double centre = 0;
};

// The filter along one axis.
class AxisFilter {
 public:
  CONVLANE_HOST_DEVICE AxisFilter(const PrepareFrame& op, const AxisPlacement& placement,
                                  int frame_size, int result_size)
      : placement_(placement),
        frame_size_(frame_size),
        result_size_(result_size),
        is_cubic_(op.interpolation == PrepareFrame::Interpolation::kBicubic),
        radius_(fmax(placement.exact_step, 1.0) * (is_cubic_ ? 2 : 1)),
        narrowing_(1 / fmax(placement.exact_step, 1.0)) {}

  CONVLANE_HOST_DEVICE int result_size() const { return result_size_; }
  // The result's pixels from `begin` to before `end` show the frame.
  CONVLANE_HOST_DEVICE int begin() const { return placement_.begin; }
  CONVLANE_HOST_DEVICE int end() const { return placement_.end; }
  CONVLANE_HOST_DEVICE int most_taps() const { return static_cast<int>(2 * radius_) + 2; }

  // Empty for padding.
  CONVLANE_HOST_DEVICE FilterWindow WindowAt(int i) const {
    if (i < begin() || i >= end()) return {};
    const double exact = (placement_.first_centre + (i - begin())) * placement_.exact_step;
    const double centre = fmin(fmax(exact, 0.0), static_cast<double>(frame_size_));
    const auto first = static_cast<int>(floor(centre - radius_ + 0.5));
    const auto last = static_cast<int>(floor(centre + radius_ + 0.5));
    return {first > 0 ? first : 0, last < frame_size_ ? last : frame_size_, centre};
  }

  // The pixels that those of the result from `from` to before `to` are made of.
  CONVLANE_HOST_DEVICE FilterWindow WindowOver(int from, int to) const {
    from = from > begin() ? from : begin();
    to = to < end() ? to : end();
    if (from >= to) return {};
    return {WindowAt(from).first, WindowAt(to - 1).end};
  }

  // Of a pixel in the window, before the window's weights are scaled to sum to 1.
  CONVLANE_HOST_DEVICE double Weight(const FilterWindow& window, int pixel) const {
    const double x = fabs((pixel - window.centre + 0.5) * narrowing_);
    if (!is_cubic_) return fmax(1 - x, 0.0);
    const double inner = (1.5 * x - 2.5) * x * x + 1;
    const double outer = (((x - 5) * x + 8) * x - 4) * -0.5;
    return x < 1 ? inner : x < 2 ? outer : 0;
  }

 private:
  AxisPlacement placement_;
  int frame_size_;
  int result_size_;
  bool is_cubic_;
  double radius_;
  double narrowing_;
};

// Takes weights that sum to `total` to fixed point.
class WeightScale {
 public:
  CONVLANE_HOST_DEVICE explicit WeightScale(double total) : gain_((1 << kWeightBits) / total) {}

  CONVLANE_HOST_DEVICE int operator()(double weight) const {
    return static_cast<int>(weight * gain_ + copysign(0.5, weight));
  }

 private:
  double gain_;
};

template <class Sum>
CONVLANE_HOST_DEVICE inline int FilteredLevel(Sum sum, int bits) {
  const auto level = static_cast<int>((sum + (1 << (kWeightBits - 1))) >> kWeightBits);
  const int highest = (1 << bits) - 1;
  return level < 0 ? 0 : level > highest ? highest : level;
}

// Pillow 13 filters down the columns first if the frame loses rows, and more than twice as many as
// columns. Such a frame is read transposed, and its result written so.
CONVLANE_HOST_DEVICE inline bool IsTransposed(const FrameRow& frame) {
  const double x = frame.placement.x.exact_step;
  const double y = frame.placement.y.exact_step;
  // A side loses side * (1 - 1 / step). Each term is times x * y, which saves dividing.
  return y > 1 &&
         frame.format.height * (y - 1) * x > (2 * frame.format.width * (x - 1) + 0.5 * x) * y;
}

// The two passes, in order.
struct Passes {
  AxisFilter across;
  AxisFilter down;
};

CONVLANE_HOST_DEVICE inline Passes PassesOf(const PrepareFrame& op, const FrameRow& frame) {
  const AxisFilter x(op, frame.placement.x, frame.format.width, op.width);
  const AxisFilter y(op, frame.placement.y, frame.format.height, op.height);
  return IsTransposed(frame) ? Passes{y, x} : Passes{x, y};
}

// Reads as `Reader` does, but perhaps transposed, and perhaps luma in all three channels.
template <class Reader>
struct AdaptedReader {
  using Sample = typename Reader::Sample;

  Reader read;
  bool transposed;
  bool luma;

  CONVLANE_HOST_DEVICE Levels operator()(int x, int y) const {
    const Levels rgb = read(transposed ? y : x, transposed ? x : y);
    const auto grey =
        static_cast<int>((rgb[0] * 19595U + rgb[1] * 38470U + rgb[2] * 7471U + (1U << 15)) >> 16);
    return luma ? Levels{grey, grey, grey} : rgb;
  }
};

// Calls `visit(read)`, where `read(across, down)` gives the levels to filter. The usual formats
// have calls of their own, in which the compiler knows them.
template <class Visitor>
CONVLANE_HOST_DEVICE inline void VisitFilterInput(const PrepareFrame& op, const FrameRow& frame,
                                                  Visitor&& visit) {
  using Bytes = PackedReader<uint8_t>;
  using Words = PackedReader<uint16_t>;
  const PixelFormat pixels = frame.format.pixels;
  const bool transposed = IsTransposed(frame);
  const bool luma = op.colour == PrepareFrame::Colour::kGrey && pixels != PixelFormat::kGrey;
  const bool is_plain = !transposed && !luma;
  if (frame.format.bits > 8 && is_plain && pixels == PixelFormat::kRgb) {
    visit(Words(frame, PixelFormat::kRgb));
  } else if (frame.format.bits > 8 && is_plain && pixels == PixelFormat::kGrey) {
    visit(Words(frame, PixelFormat::kGrey));
  } else if (frame.format.bits > 8) {
    visit(AdaptedReader<Words>{Words(frame), transposed, luma});
  } else if (is_plain && pixels == PixelFormat::kRgb) {
    visit(Bytes(frame, PixelFormat::kRgb));
  } else if (is_plain && pixels == PixelFormat::kBgr) {
    visit(Bytes(frame, PixelFormat::kBgr));
  } else if (is_plain && pixels == PixelFormat::kGrey) {
    visit(Bytes(frame, PixelFormat::kGrey));
  } else if (pixels != PixelFormat::kNv12) {
    visit(AdaptedReader<Bytes>{Bytes(frame), transposed, luma});
  } else if (is_plain) {
    visit(Nv12Reader(frame));
  } else {
    visit(AdaptedReader<Nv12Reader>{Nv12Reader(frame), transposed, luma});
  }
}

// The network's channels for a pixel's sums from the second pass.
template <class Sums>
CONVLANE_HOST_DEVICE inline Pixel FilteredPixel(const PrepareFrame& op, const FrameFormat& format,
                                                const Sums& sums) {
  const auto level = [&](int c) { return FilteredLevel(sums[c], format.bits); };
  return Normalised(op, ToPixel({level(0), level(1), level(2)}), LevelUnit(format));
}

}  // namespace convlane
