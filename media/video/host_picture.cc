#include "media/video/host_picture.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>

#include "absl/status/status_macros.h"

namespace convlane::video {
namespace {

// swscale may write a little past a picture's end.
constexpr int kSlackBytes = 64;

using Bytes = std::unique_ptr<uint8_t[]>;

Bytes Allocate(const FrameFormat& format) {
  return std::make_unique_for_overwrite<uint8_t[]>(format.bytes() + kSlackBytes);
}

// FFmpeg too takes BT.601 for a stream that names no matrix.
std::optional<YuvMatrix> MatrixOf(const AVFrame& frame) {
  switch (frame.colorspace) {
    case AVCOL_SPC_BT709:
      return YuvMatrix::kBt709;
    case AVCOL_SPC_UNSPECIFIED:
    case AVCOL_SPC_RESERVED:
    case AVCOL_SPC_BT470BG:
    case AVCOL_SPC_SMPTE170M:
      return YuvMatrix::kBt601;
    default:
      return std::nullopt;
  }
}

FrameFormat FormatOf(const AVFrame& frame) {
  FrameFormat format{.width = frame.width, .height = frame.height, .pitch_bytes = 3 * frame.width};
  const std::optional<YuvMatrix> matrix = MatrixOf(frame);
  const bool is_420 = frame.format == AV_PIX_FMT_YUV420P || frame.format == AV_PIX_FMT_YUVJ420P;
  if (!is_420 || !matrix || frame.width % 2 != 0 || frame.height % 2 != 0) return format;
  format.pitch_bytes = frame.width;
  format.pixels = PixelFormat::kNv12;
  format.matrix = *matrix;
  format.full_range = frame.color_range == AVCOL_RANGE_JPEG;
  return format;
}

absl::Status Convert(const AVFrame& frame, const FrameFormat& format, uint8_t* to) {
  const bool is_nv12 = format.pixels == PixelFormat::kNv12;
  // For NV12, the samples are only moved, whatever their range.
  const auto from = is_nv12 ? AV_PIX_FMT_YUV420P : static_cast<AVPixelFormat>(frame.format);
  const ffmpeg::Owned<SwsContext> context(FFMPEG(sws_getContext)(
      frame.width, frame.height, from, frame.width, frame.height,
      is_nv12 ? AV_PIX_FMT_NV12 : AV_PIX_FMT_RGB24,
      SWS_POINT | SWS_ACCURATE_RND | SWS_FULL_CHR_H_INT, nullptr, nullptr, nullptr));
  if (context == nullptr) return absl::UnimplementedError("FFmpeg cannot convert the picture");
  if (!is_nv12) {
    const int* matrix = FFMPEG(sws_getCoefficients)(frame.colorspace);
    constexpr int kUnchanged = 1 << 16;
    FFMPEG(sws_setColorspaceDetails)(context.get(), matrix, frame.color_range == AVCOL_RANGE_JPEG,
                                     matrix, 1, 0, kUnchanged, kUnchanged);
  }
  const std::array<uint8_t*, 4> planes = {to, to + int64_t{format.pitch_bytes} * format.height};
  const std::array<int, 4> pitches = {format.pitch_bytes, format.pitch_bytes};
  const int rows = FFMPEG(sws_scale)(context.get(), frame.data, frame.linesize, 0, frame.height,
                                     planes.data(), pitches.data());
  return rows < 0 ? absl::InternalError(ffmpeg::ErrorText(rows)) : absl::OkStatus();
}

// Both planes are dense. A band of rows at a time keeps both sides in the cache.
template <int kPixelBytes>
void TurnPlane(const uint8_t* from, int64_t width, int64_t height, int turns, uint8_t* to) {
  constexpr int64_t kBand = 16;
  // Pixel (x, y) goes to place first + x * across + y * down.
  const auto [first, across, down] = turns == 1 ? std::array<int64_t, 3>{height - 1, height, -1}
                                     : turns == 2
                                         ? std::array<int64_t, 3>{width * height - 1, -1, -width}
                                         : std::array<int64_t, 3>{(width - 1) * height, -height, 1};
  for (int64_t top = 0; top < height; top += kBand) {
    const int64_t bottom = std::min(top + kBand, height);
    for (int64_t x = 0; x < width; ++x) {
      for (int64_t y = top; y < bottom; ++y) {
        std::memcpy(to + (first + x * across + y * down) * kPixelBytes,
                    from + (y * width + x) * kPixelBytes, kPixelBytes);
      }
    }
  }
}

Bytes Turned(const uint8_t* from, int turns, FrameFormat& format) {
  Bytes to = Allocate(format);
  const int64_t width = format.width;
  const int64_t height = format.height;
  if (format.pixels == PixelFormat::kNv12) {
    TurnPlane<1>(from, width, height, turns, to.get());
    TurnPlane<2>(from + width * height, width / 2, height / 2, turns, &to[width * height]);
  } else {
    TurnPlane<3>(from, width, height, turns, to.get());
  }
  if (turns % 2 == 1) {
    format.pitch_bytes = format.pitch_bytes / format.width * format.height;
    std::swap(format.width, format.height);
  }
  return to;
}

}  // namespace

Picture::Facts HostPicture::facts() const {
  return {.tag = frame_->pts,
          .width = frame_->width,
          .height = frame_->height,
          .is_interlaced = (frame_->flags & AV_FRAME_FLAG_INTERLACED) != 0};
}

absl::StatusOr<Pixels> HostPicture::Read(int clockwise_quarter_turns) const {
  FrameFormat format = FormatOf(*frame_);
  Bytes bytes = Allocate(format);
  RETURN_IF_ERROR(Convert(*frame_, format, bytes.get()));
  if (clockwise_quarter_turns != 0) bytes = Turned(bytes.get(), clockwise_quarter_turns, format);
  const std::string_view view(reinterpret_cast<const char*>(bytes.get()), format.bytes());
  return Pixels{format, absl::MakeCordFromExternal(view, [bytes = std::move(bytes)] {})};
}

}  // namespace convlane::video
