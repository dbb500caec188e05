// Decodes video in the client: for drawing on it, and for the codecs that the server lacks.
#pragma once

#include "absl/status/statusor.h"
#include "kernels/ops/tensor.h"
#include "media/video/ffmpeg.h"

namespace convlane::watch {

using Frame = ffmpeg::Owned<AVFrame>;

class Decoder {
 public:
  static absl::StatusOr<Decoder> Open(const AVCodecParameters& video);

  // Only once `Receive` has given null. A null packet ends the stream; a bad one is passed over.
  void Send(const AVPacket* packet);
  Frame Receive();

 private:
  ffmpeg::Owned<AVCodecContext> context_;
};

// How a player makes a frame upright.
struct Orientation {
  bool flips = false;  // Top to bottom, before the rotation. With it, any mirror can be told.
  int rotation = 0;    // Clockwise, in degrees.
};

// Converts between frames of any format and size, by the colour matrix and range of each.
class Converter {
 public:
  absl::Status Convert(const AVFrame& from, AVFrame& to);

  // UINT8 [height, width, 3], upright.
  absl::StatusOr<Tensor> ToRgb(const AVFrame& frame, Orientation orientation);

 private:
  ffmpeg::Owned<SwsContext> context_;
};

}  // namespace convlane::watch
