#include "client/video/writer.h"

extern "C" {
#include <libavformat/avformat.h>
}

#include <algorithm>
#include <cmath>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

namespace convlane::watch {
namespace {

constexpr int kTicksPerSecond = 90'000;
constexpr int kLeastSide = 16;          // OpenH264's.
constexpr double kBitsPerPixel = 0.25;  // Enough to keep thin lines and small labels sharp.
constexpr int kCoarsestQuantizer = 28;  // Small frames need more bits than that.
constexpr int kFinestQuantizer = 16;    // OpenH264 heeds neither bound unless it has both.
constexpr double kKeyFrameSeconds = 2;

absl::Status Checked(int result) {
  return result >= 0 ? absl::OkStatus() : absl::UnknownError(ffmpeg::ErrorText(result));
}

}  // namespace

absl::StatusOr<std::string> ContainerOfName(const std::filesystem::path& path) {
  const std::string extension = absl::AsciiStrToLower(path.extension().string());
  if (extension == ".mp4" || extension == ".mov") return extension.substr(1);
  if (extension == ".mkv") return "matroska";
  return absl::InvalidArgumentError("for a video, the name must end in .mp4, .mov or .mkv");
}

Writer::~Writer() {
  if (container_ == nullptr) return;
  FFMPEG(avio_closep)(&container_->pb);
  FFMPEG(avformat_free_context)(container_);
}

absl::Status Writer::Open(int width, int height, double duration, double pixel_aspect) {
  RETURN_IF_ERROR(ffmpeg::LoadFormats());
  const AVCodec* codec = FFMPEG(avcodec_find_encoder_by_name)("libopenh264");
  if (codec == nullptr) return absl::UnimplementedError("this FFmpeg has no OpenH264 encoder");
  RETURN_IF_ERROR(Checked(FFMPEG(avformat_alloc_output_context2)(
      &container_, nullptr, container_name_.c_str(), nullptr)));

  ffmpeg::Owned<AVCodecContext> encoder(FFMPEG(avcodec_alloc_context3)(codec));
  const double rate = std::clamp(1 / duration, 1.0, 240.0);
  encoder->width = std::max(width + width % 2, kLeastSide);
  encoder->height = std::max(height + height % 2, kLeastSide);
  encoder->pix_fmt = AV_PIX_FMT_YUV420P;
  encoder->colorspace = AVCOL_SPC_BT709;
  encoder->color_range = AVCOL_RANGE_MPEG;
  encoder->profile = AV_PROFILE_H264_HIGH;
  encoder->time_base = {1, kTicksPerSecond};
  encoder->framerate = FFMPEG(av_d2q)(rate, kTicksPerSecond);
  encoder->gop_size = static_cast<int>(kKeyFrameSeconds * rate);
  encoder->bit_rate = std::llround(kBitsPerPixel * encoder->width * encoder->height * rate);
  encoder->qmin = kFinestQuantizer;
  encoder->qmax = kCoarsestQuantizer;
  encoder->flags |= AV_CODEC_FLAG_GLOBAL_HEADER;
  if (FFMPEG(avcodec_open2)(encoder.get(), codec, nullptr) < 0) {
    return absl::InvalidArgumentError(
        absl::StrCat("OpenH264 cannot encode frames of ", width, "x", height));
  }

  AVStream* stream = FFMPEG(avformat_new_stream)(container_, nullptr);
  stream->time_base = encoder->time_base;
  stream->sample_aspect_ratio = FFMPEG(av_d2q)(pixel_aspect, UINT16_MAX);
  RETURN_IF_ERROR(
      Checked(FFMPEG(avcodec_parameters_from_context)(stream->codecpar, encoder.get())));
  stream->codecpar->sample_aspect_ratio = stream->sample_aspect_ratio;
  const std::string url = "file:" + path_.string();
  RETURN_IF_ERROR(Checked(FFMPEG(avio_open)(&container_->pb, url.c_str(), AVIO_FLAG_WRITE)));
  RETURN_IF_ERROR(Checked(FFMPEG(avformat_write_header)(container_, nullptr)));
  encoder_ = std::move(encoder);
  ticks_per_frame_ = std::llround(duration * kTicksPerSecond);
  return absl::OkStatus();
}

absl::Status Writer::Write(const Tensor& pixels, double time, double duration,
                           double pixel_aspect) {
  const Dims& shape = pixels.shape();
  if (pixels.dtype() != DType::kUint8 || shape.size() != 3 || (shape[2] != 1 && shape[2] != 3)) {
    return absl::InvalidArgumentError(
        absl::StrCat("a video's frame is UINT8 RGB or grey; this is ", ToString(pixels.type())));
  }
  const int height = static_cast<int>(shape[0]);
  const int width = static_cast<int>(shape[1]);
  if (!encoder_) {
    RETURN_IF_ERROR(Open(width, height, duration, pixel_aspect));
  }
  // In FFmpeg's own memory, because its converters read beyond a row's end.
  const Frame given(FFMPEG(av_frame_alloc)());
  given->format = shape[2] == 1 ? AV_PIX_FMT_GRAY8 : AV_PIX_FMT_RGB24;
  given->color_range = AVCOL_RANGE_JPEG;
  given->width = width;
  given->height = height;
  RETURN_IF_ERROR(Checked(FFMPEG(av_frame_get_buffer)(given.get(), 0)));
  const int64_t row_bytes = shape[1] * shape[2];
  for (int64_t row = 0; row < height; ++row) {
    std::copy_n(&pixels.values<uint8_t>()[row * row_bytes], row_bytes,
                given->data[0] + row * given->linesize[0]);
  }

  const Frame frame(FFMPEG(av_frame_alloc)());
  frame->format = encoder_->pix_fmt;
  frame->colorspace = encoder_->colorspace;
  frame->color_range = encoder_->color_range;
  frame->width = encoder_->width;
  frame->height = encoder_->height;
  RETURN_IF_ERROR(converter_.Convert(*given, *frame));
  frame->pts = last_stamp_ =
      std::max<int64_t>(std::llround(time * kTicksPerSecond), last_stamp_ + 1);
  return Encode(frame.get());
}

absl::Status Writer::Encode(const AVFrame* frame) {
  RETURN_IF_ERROR(Checked(FFMPEG(avcodec_send_frame)(encoder_.get(), frame)));
  const ffmpeg::Owned<AVPacket> packet(FFMPEG(av_packet_alloc)());
  for (;;) {
    const int result = FFMPEG(avcodec_receive_packet)(encoder_.get(), packet.get());
    if (result == AVERROR(EAGAIN) || result == AVERROR_EOF) return absl::OkStatus();
    RETURN_IF_ERROR(Checked(result));
    packet->duration = ticks_per_frame_;
    FFMPEG(av_packet_rescale_ts)(packet.get(), encoder_->time_base,
                                 container_->streams[0]->time_base);
    RETURN_IF_ERROR(Checked(FFMPEG(av_write_frame)(container_, packet.get())));
  }
}

absl::Status Writer::Finish() {
  if (!encoder_) return absl::FailedPreconditionError("no frame was answered");
  RETURN_IF_ERROR(Encode(nullptr));
  RETURN_IF_ERROR(Checked(FFMPEG(av_write_trailer)(container_)));
  return Checked(FFMPEG(avio_closep)(&container_->pb));
}

}  // namespace convlane::watch
