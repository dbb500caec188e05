// What PrepareFrame does for one pixel, on the host and the device.
//
// It follows OpenCV: convert to RGB, resize bilinearly between pixel centres with no antialiasing,
// and round to the frame's own levels before normalising.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>

#include "kernels/ops/dtype.h"
#include "kernels/ops/frame_row.h"
#include "kernels/ops/vision.h"

namespace convlane {

using Pixel = std::array<float, 3>;

// The two pixels of the frame between which a pixel of the result lies, along one axis. They are
// inside the frame even for padding.
struct Taps {
  int first;
  int second;
  float second_weight;
  bool is_padding;
};

CONVLANE_HOST_DEVICE inline Taps TapsAt(int i, const AxisPlacement& axis, int frame_size) {
  const int last = frame_size - 1;
  const float exact = fmaf(static_cast<float>(i - axis.begin), axis.step, axis.first_sample);
  const float position = fminf(fmaxf(exact, 0), static_cast<float>(last));
  const int first = static_cast<int>(position);
  return {first, first < last ? first + 1 : last, position - static_cast<float>(first),
          i < axis.begin || i >= axis.end};
}

CONVLANE_HOST_DEVICE inline float RoundLevel(float level) { return floorf(level + 0.5F); }

// Reads RGB, BGR or grey pixels as RGB.
template <class Sample>
class PackedReader {
 public:
  CONVLANE_HOST_DEVICE explicit PackedReader(const FrameRow& frame)
      : data_(static_cast<const uint8_t*>(frame.data)),
        pitch_bytes_(frame.format.pitch_bytes),
        channels_(frame.format.pixels == PixelFormat::kGrey ? 1 : 3),
        red_(frame.format.pixels == PixelFormat::kBgr ? 2 : 0) {}

  CONVLANE_HOST_DEVICE Pixel operator()(int x, int y) const {
    const auto* row = reinterpret_cast<const Sample*>(data_ + int64_t{y} * pitch_bytes_);
    const int at = x * channels_;
    return {static_cast<float>(row[at + red_]), static_cast<float>(row[at + channels_ / 2]),
            static_cast<float>(row[at + channels_ - 1 - red_])};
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
  CONVLANE_HOST_DEVICE explicit Nv12Reader(const FrameRow& frame)
      : data_(static_cast<const uint8_t*>(frame.data)),
        pitch_bytes_(frame.format.pitch_bytes),
        height_(frame.format.height),
        black_(frame.format.full_range ? 0 : 16),
        luma_gain_(frame.format.full_range ? 1 : 255.0F / 219),
        chroma_gain_(frame.format.full_range ? 1 : 255.0F / 224),
        matrix_(frame.format.matrix == YuvMatrix::kBt709 ? MatrixOf(0.2126F, 0.0722F)
                                                         : MatrixOf(0.299F, 0.114F)) {}

  CONVLANE_HOST_DEVICE Pixel operator()(int x, int y) const {
    const uint8_t* chroma = data_ + int64_t{height_ + y / 2} * pitch_bytes_ + (x & ~1);
    const int stored = data_[int64_t{y} * pitch_bytes_ + x];
    const float luma = static_cast<float>(stored > black_ ? stored - black_ : 0) * luma_gain_;
    const float u = static_cast<float>(chroma[0] - 128) * chroma_gain_;
    const float v = static_cast<float>(chroma[1] - 128) * chroma_gain_;
    return {Level(luma + matrix_.red_v * v),
            Level(luma - matrix_.green_u * u - matrix_.green_v * v),
            Level(luma + matrix_.blue_u * u)};
  }

 private:
  struct Matrix {
    float red_v, green_u, green_v, blue_u;
  };

  // From the shares of red and blue in luma.
  CONVLANE_HOST_DEVICE static constexpr Matrix MatrixOf(float red, float blue) {
    const float green = 1 - red - blue;
    return {2 * (1 - red), 2 * (1 - blue) * blue / green, 2 * (1 - red) * red / green,
            2 * (1 - blue)};
  }
  CONVLANE_HOST_DEVICE static float Level(float value) {
    return RoundLevel(fminf(fmaxf(value, 0), 255));
  }

  const uint8_t* data_;
  int pitch_bytes_;
  int height_;
  int black_;
  float luma_gain_;
  float chroma_gain_;
  Matrix matrix_;
};

template <class Reader>
struct BilinearSampler {
  Reader read;

  CONVLANE_HOST_DEVICE Pixel operator()(const Taps& x, const Taps& y) const {
    const auto mix = [](const Pixel& a, const Pixel& b, float weight) -> Pixel {
      return {fmaf(b[0] - a[0], weight, a[0]), fmaf(b[1] - a[1], weight, a[1]),
              fmaf(b[2] - a[2], weight, a[2])};
    };
    return mix(mix(read(x.first, y.first), read(x.second, y.first), x.second_weight),
               mix(read(x.first, y.second), read(x.second, y.second), x.second_weight),
               y.second_weight);
  }
};

// For a frame that is not resized.
struct DirectSampler {
  PackedReader<uint8_t> read;

  CONVLANE_HOST_DEVICE Pixel operator()(const Taps& x, const Taps& y) const {
    return read(x.first, y.first);
  }
};

// Calls `visit(sample)`, where `sample(x taps, y taps)` gives RGB in the frame's levels, so that a
// loop over pixels looks at the format only once. The frame must have data.
template <class Visitor>
CONVLANE_HOST_DEVICE inline void VisitSampler(const FrameRow& frame, Visitor&& visit) {
  if (frame.format.pixels == PixelFormat::kNv12) {
    visit(BilinearSampler<Nv12Reader>{Nv12Reader(frame)});
  } else if (frame.format.bits > 8) {
    visit(BilinearSampler<PackedReader<uint16_t>>{PackedReader<uint16_t>(frame)});
  } else if (frame.placement.x.step == 1 && frame.placement.y.step == 1) {
    visit(DirectSampler{PackedReader<uint8_t>(frame)});
  } else {
    visit(BilinearSampler<PackedReader<uint8_t>>{PackedReader<uint8_t>(frame)});
  }
}

// Takes the frame's levels to 0..255.
CONVLANE_HOST_DEVICE inline float LevelUnit(const FrameFormat& format) {
  return format.bits > 8 ? 255 / static_cast<float>((1 << format.bits) - 1) : 1;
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
