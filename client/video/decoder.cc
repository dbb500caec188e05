#include "client/video/decoder.h"

#include <algorithm>
#include <cstddef>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

namespace convlane::watch {
namespace {

constexpr int kThreads = 4;               // Each holds back one more frame.
constexpr int64_t kMostPixels = 1 << 27;  // As for pictures.
constexpr ptrdiff_t kRgbBytes = 3;

}  // namespace

absl::StatusOr<Decoder> Decoder::Open(const AVCodecParameters& video) {
  const AVCodec* codec = FFMPEG(avcodec_find_decoder)(video.codec_id);
  int result = AVERROR_DECODER_NOT_FOUND;
  Decoder decoder;
  if (codec != nullptr) {
    decoder.context_.reset(FFMPEG(avcodec_alloc_context3)(codec));
    decoder.context_->thread_count = kThreads;
    decoder.context_->max_pixels = kMostPixels;
    result = FFMPEG(avcodec_parameters_to_context)(decoder.context_.get(), &video);
  }
  if (result >= 0) result = FFMPEG(avcodec_open2)(decoder.context_.get(), codec, nullptr);
  if (result >= 0) return decoder;
  return absl::InvalidArgumentError(
      absl::StrCat("its ", FFMPEG(avcodec_get_name)(video.codec_id),
                   " video cannot be decoded: ", ffmpeg::ErrorText(result)));
}

void Decoder::Send(const AVPacket* packet) { FFMPEG(avcodec_send_packet)(context_.get(), packet); }

Frame Decoder::Receive() {
  Frame frame(FFMPEG(av_frame_alloc)());
  // A thread's failure is told once, and the others' frames come after it.
  for (int attempt = 0; attempt <= kThreads; ++attempt) {
    const int result = FFMPEG(avcodec_receive_frame)(context_.get(), frame.get());
    if (result >= 0) return frame;
    if (result == AVERROR(EAGAIN) || result == AVERROR_EOF) break;
  }
  return nullptr;
}

absl::Status Converter::Convert(const AVFrame& from, AVFrame& to) {
  if (!context_) context_.reset(FFMPEG(sws_alloc_context)());
  const int result = FFMPEG(sws_scale_frame)(context_.get(), &to, &from);
  if (result >= 0) return absl::OkStatus();
  return absl::InvalidArgumentError("a frame cannot be converted: " + ffmpeg::ErrorText(result));
}

absl::StatusOr<Tensor> Converter::ToRgb(const AVFrame& frame, Orientation orientation) {
  const auto [flips, rotation] = orientation;
  const Frame rgb(FFMPEG(av_frame_alloc)());
  rgb->format = AV_PIX_FMT_RGB24;
  rgb->width = frame.width;
  rgb->height = frame.height;
  rgb->color_primaries = frame.color_primaries;
  rgb->color_trc = frame.color_trc;
  rgb->flags = frame.flags & AV_FRAME_FLAG_INTERLACED;
  RETURN_IF_ERROR(Convert(frame, *rgb));

  const bool sideways = rotation % 180 != 0;
  const int64_t rows = sideways ? frame.width : frame.height;
  const int64_t columns = sideways ? frame.height : frame.width;
  ASSIGN_OR_RETURN(const TensorType type, TensorType::Make(DType::kUint8, {rows, columns, 3}));
  Tensor upright(type);
  // Where the upright frame's first pixel is, and the steps to its right and down.
  const uint8_t* corner = rgb->data[0];
  ptrdiff_t right = kRgbBytes;
  ptrdiff_t down = rgb->linesize[0];
  int64_t height = frame.height;
  if (flips) {
    corner += (height - 1) * down;
    down = -down;
  }
  for (int turned = 0; turned < rotation; turned += 90) {
    corner += (height - 1) * down;
    down = std::exchange(right, -down);
    height = frame.width + frame.height - height;
  }
  uint8_t* target = upright.mutable_values<uint8_t>().data();
  for (int64_t row = 0; row < rows; ++row, corner += down) {
    if (rotation == 0) {
      target = std::copy_n(corner, columns * kRgbBytes, target);
      continue;
    }
    for (int64_t column = 0; column < columns; ++column) {
      target = std::copy_n(corner + column * right, kRgbBytes, target);
    }
  }
  return upright;
}

}  // namespace convlane::watch
