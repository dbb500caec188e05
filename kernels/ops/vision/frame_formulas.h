// What PrepareFrame does for one pixel, on the host and the device.
//
// The samplers follow OpenCV: convert to RGB, resize bilinearly between pixel centres with no
// antialiasing, and round to the frame's own levels before normalising. frame_resampling.h has the
// antialiased filters.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>

#include "kernels/ops/dtype.h"
#include "kernels/ops/vision/frame_row.h"
#include "kernels/ops/vision/prepare_frame.h"

namespace convlane {

using Levels = std::array<int, 3>;
using Pixel = std::array<float, 3>;

CONVLANE_HOST_DEVICE inline Pixel ToPixel(const Levels& levels) {
  return {static_cast<float>(levels[0]), static_cast<float>(levels[1]),
          static_cast<float>(levels[2])};
}

// The two pixels of the frame between which a pixel of the result lies, along one axis. They are
// inside the frame even for padding.
struct Taps {
  int first;
  int second;
  float second_weight;
  bool is_padding;
  float coverage;  // Falls from 1 to 0 over the pixel beyond the frame's edge.
};

CONVLANE_HOST_DEVICE inline Taps TapsAt(int i, const AxisPlacement& axis, int frame_size,
                                        float first_sample) {
  const int last = frame_size - 1;
  const float exact = fmaf(static_cast<float>(i - axis.begin), axis.step, first_sample);
  const float position = fminf(fmaxf(exact, 0), static_cast<float>(last));
  const int first = static_cast<int>(position);
  return {first, first < last ? first + 1 : last, position - static_cast<float>(first),
          i < axis.begin || i >= axis.end, fmaxf(1 - fabsf(exact - position), 0)};
}

CONVLANE_HOST_DEVICE inline Taps TapsAt(int i, const AxisPlacement& axis, int frame_size) {
  return TapsAt(i, axis, frame_size, axis.first_sample);
}

CONVLANE_HOST_DEVICE inline float RoundLevel(float level) { return floorf(level + 0.5F); }

// Reads RGB, BGR or grey pixels as RGB.
template <class T>
class PackedReader {
 public:
  using Sample = T;

  CONVLANE_HOST_DEVICE explicit PackedReader(const FrameRow& frame)
      : PackedReader(frame, frame.format.pixels) {}
  CONVLANE_HOST_DEVICE PackedReader(const FrameRow& frame, PixelFormat pixels)
      : data_(static_cast<const uint8_t*>(frame.data)),
        pitch_bytes_(frame.format.pitch_bytes),
        channels_(pixels == PixelFormat::kGrey ? 1 : 3),
        red_(pixels == PixelFormat::kBgr ? 2 : 0) {}

  CONVLANE_HOST_DEVICE Levels operator()(int x, int y) const {
    const auto* row = reinterpret_cast<const Sample*>(data_ + int64_t{y} * pitch_bytes_);
    const int at = x * channels_;
    const int green = channels_ / 2;
    return {row[at + red_], row[at + green], row[at + channels_ - 1 - red_]};
  }

 private:
  const uint8_t* data_;
  int pitch_bytes_;
  int channels_;
  int red_;
};

// Reads NV12 pixels as RGB. Each takes the chroma of its 2x2 block.
class Nv12Reader {
 public:
  using Sample = uint8_t;

  CONVLANE_HOST_DEVICE explicit Nv12Reader(const FrameRow& frame)
      : data_(static_cast<const uint8_t*>(frame.data)),
        pitch_bytes_(frame.format.pitch_bytes),
        left_(frame.nv12_margins.left),
        top_(frame.nv12_margins.top),
        height_(top_ + frame.format.height + frame.nv12_margins.bottom),
        matrix_(MatrixOf(frame.format)),
        darkest_(frame.format.keeps_footroom ? 0 : matrix_.black) {}

  CONVLANE_HOST_DEVICE Levels operator()(int x, int y) const {
    x += left_;
    y += top_;
    const uint8_t* chroma = data_ + int64_t{height_ + y / 2} * pitch_bytes_ + (x & ~1);
    const int stored = data_[int64_t{y} * pitch_bytes_ + x];
    const int luma = ((stored > darkest_ ? stored : darkest_) - matrix_.black) * matrix_.luma;
    const int u = chroma[0] - 128;
    const int v = chroma[1] - 128;
    return {Level(luma + matrix_.red_v * v),
            Level(luma - matrix_.green_u * u - matrix_.green_v * v),
            Level(luma + matrix_.blue_u * u)};
  }

 private:
  static constexpr int kFractionBits = 20;

  // The gains are in fixed point.
  struct Matrix {
    int black, luma, red_v, green_u, green_v, blue_u;
  };

  CONVLANE_HOST_DEVICE static constexpr int Fixed(double gain) {
    return static_cast<int>(gain * (1 << kFractionBits));
  }
  CONVLANE_HOST_DEVICE static Matrix MatrixOf(const FrameFormat& format) {
    if (format.matrix == YuvMatrix::kBt709) {
      if (format.full_range) {
        return {0, Fixed(1), Fixed(1.5748), Fixed(0.18732), Fixed(0.46812), Fixed(1.8556)};
      }
      return {16, Fixed(1.16438), Fixed(1.79274), Fixed(0.21325), Fixed(0.53291), Fixed(2.1124)};
    }
    if (format.full_range) {
      return {0, Fixed(1), Fixed(1.402), Fixed(0.34414), Fixed(0.71414), Fixed(1.772)};
    }
    // As OpenCV rounds them: exact ones would now and then differ from it by a level.
    return {16, Fixed(1.164), Fixed(1.596), Fixed(0.391), Fixed(0.813), Fixed(2.018)};
  }
  CONVLANE_HOST_DEVICE static int Level(int fixed) {
    const int level = (fixed + Fixed(0.5)) >> kFractionBits;
    return level < 0 ? 0 : level > 255 ? 255 : level;
  }

  const uint8_t* data_;
  int pitch_bytes_;
  int left_;
  int top_;
  int height_;
  Matrix matrix_;
  int darkest_;
};

template <class Reader>
struct BilinearSampler {
  Reader read;

  CONVLANE_HOST_DEVICE Pixel operator()(const Taps& x, const Taps& y) const {
    const auto mix = [](const Pixel& a, const Pixel& b, float weight) -> Pixel {
      return {fmaf(b[0] - a[0], weight, a[0]), fmaf(b[1] - a[1], weight, a[1]),
              fmaf(b[2] - a[2], weight, a[2])};
    };
    const auto along = [&](int row) {
      return mix(ToPixel(read(x.first, row)), ToPixel(read(x.second, row)), x.second_weight);
    };
    return mix(along(y.first), along(y.second), y.second_weight);
  }
};

// For a frame that is not resized.
struct DirectSampler {
  PackedReader<uint8_t> read;

  CONVLANE_HOST_DEVICE Pixel operator()(const Taps& x, const Taps& y) const {
    return ToPixel(read(x.first, y.first));
  }
};

// Calls `visit(sample)`, where `sample(x taps, y taps)` gives RGB in the frame's levels, so that a
// loop over pixels looks at the format only once. The frame must have data. One that `warps` may
// lie between pixels even at its own size.
template <class Visitor>
CONVLANE_HOST_DEVICE inline void VisitSampler(const FrameRow& frame, bool warps, Visitor&& visit) {
  if (frame.format.pixels == PixelFormat::kNv12) {
    visit(BilinearSampler<Nv12Reader>{Nv12Reader(frame)});
  } else if (frame.format.bits > 8) {
    visit(BilinearSampler<PackedReader<uint16_t>>{PackedReader<uint16_t>(frame)});
  } else if (!warps && frame.placement.x.step == 1 && frame.placement.y.step == 1) {
    visit(DirectSampler{PackedReader<uint8_t>(frame)});
  } else {
    visit(BilinearSampler<PackedReader<uint8_t>>{PackedReader<uint8_t>(frame)});
  }
}

// Takes the frame's levels to 0..255.
CONVLANE_HOST_DEVICE inline float LevelUnit(const FrameFormat& format) {
  return format.bits > 8 ? 255 / static_cast<float>((1 << format.bits) - 1) : 1;
}

// For kLinearWarp: pixel x, y of the result, blended with the padding at the frame's edges.
template <class Sampler>
CONVLANE_HOST_DEVICE inline Pixel Warped(const PrepareFrame& op, const FrameRow& frame,
                                         const Sampler& sample, int x, int y, float level_unit) {
  const auto& [across, down, x_per_row, y_per_column] = frame.placement;
  const float first_x = fmaf(static_cast<float>(y - down.begin), x_per_row, across.first_sample);
  const float first_y = fmaf(static_cast<float>(x - across.begin), y_per_column, down.first_sample);
  const Taps columns = TapsAt(x, across, frame.format.width, first_x);
  const Taps rows = TapsAt(y, down, frame.format.height, first_y);
  const Pixel rgb = sample(columns, rows);
  const float pad = op.pad_level / level_unit;
  const float coverage = columns.coverage * rows.coverage;
  const auto channel = [&](int c) { return fmaf(rgb[c] - pad, coverage, pad); };
  return {channel(0), channel(1), channel(2)};
}

// The network's channels for a sampled pixel.
CONVLANE_HOST_DEVICE inline Pixel Normalised(const PrepareFrame& op, Pixel rgb, float level_unit) {
  if (op.colour == PrepareFrame::Colour::kBgr) rgb = {rgb[2], rgb[1], rgb[0]};
  if (op.colour == PrepareFrame::Colour::kGrey) {
    rgb[0] = fmaf(0.299F, rgb[0] - rgb[1], fmaf(0.114F, rgb[2] - rgb[1], rgb[1]));
  }
  const auto channel = [&](int c) {
    return fmaf(RoundLevel(rgb[c]) * level_unit, op.scale[c], op.bias[c]);
  };
  return {channel(0), channel(1), channel(2)};
}

CONVLANE_HOST_DEVICE inline Pixel Padding(const PrepareFrame& op) {
  const auto channel = [&](int c) { return fmaf(op.pad_level, op.scale[c], op.bias[c]); };
  return {channel(0), channel(1), channel(2)};
}

}  // namespace convlane
