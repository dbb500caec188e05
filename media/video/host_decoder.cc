// Decodes with libavcodec.
//
// libavcodec tells of an H.264 picture's faults only when that picture is shown, which is after the
// B-frames that refer to it, and tells of few faults in H.265. AV_EF_EXPLODE finds no more, and
// fails on the sloppy SEI of many cameras. So each new picture's blocks are marked before it is
// decoded. A mark that is still there afterwards shows a block that no slice wrote.

#include <array>
#include <cstdarg>
#include <cstring>
#include <mutex>
#include <set>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "media/video/decoder.h"
#include "media/video/ffmpeg.h"
#include "media/video/host_picture.h"

extern "C" {
#include <libavutil/pixdesc.h>
}

namespace convlane::video {
namespace {

constexpr int64_t kMaxPixels = 8192 * 4352;  // The highest level's, in both codecs.
constexpr int64_t kContextBytes = 1 << 20;

// A slice in CABAC that was cut short would go on in zeros, which can decode to the picture's end
// without a fault. Ones drive the arithmetic decoder to the top of its range, and there it finds
// the flag that ends a slice, so that marks are left. A whole slice never reads them.
size_t GuardBytes(Codec codec, const AccessUnit& unit) {
  if (!unit.ends_in_slice) return 0;
  if (codec == Codec::kH265) return 4 << 10;
  // More would hide that the decoder has read past the slice. CAVLC would take them for data.
  return unit.uses_cabac == true ? 2 : 0;
}

// A slice holds whole blocks of at least this size.
constexpr int kBlockSide = 16;
// Samples that no picture is likely to hold. They are in range at every depth.
template <class Sample>
constexpr std::array<Sample, 8> kMark = {251, 3, 167, 29, 0, 211, 97, 254};

// Calls visit(first row, second row, mark) for each block. A field writes only one of the rows.
void ForEachBlock(const AVFrame& frame, auto visit) {
  const auto walk = [&](const auto& mark) {
    for (int y = 0; y + 2 <= frame.height; y += kBlockSide) {
      uint8_t* row = frame.data[0] + int64_t{y} * frame.linesize[0];
      for (int x = 0; x + std::ssize(mark) <= frame.width; x += kBlockSide) {
        uint8_t* corner = row + x * sizeof(mark[0]);
        visit(corner, corner + frame.linesize[0], mark);
      }
    }
  };
  const auto* format = FFMPEG(av_pix_fmt_desc_get)(static_cast<AVPixelFormat>(frame.format));
  format->comp[0].depth > 8 ? walk(kMark<uint16_t>) : walk(kMark<uint8_t>);
}

void Mark(const AVFrame& frame) {
  ForEachBlock(frame, [](uint8_t* first, uint8_t* second, const auto& mark) {
    std::memcpy(first, &mark, sizeof(mark));
    std::memcpy(second, &mark, sizeof(mark));
  });
}

bool HasMarks(const AVFrame& frame) {
  bool found = false;
  ForEachBlock(frame, [&](const uint8_t* first, const uint8_t* second, const auto& mark) {
    found |= std::memcmp(first, &mark, sizeof(mark)) == 0 &&
             std::memcmp(second, &mark, sizeof(mark)) == 0;
  });
  return found;
}

// libavcodec bears with an H.264 slice that lacks a few bytes, and writes the picture's last block
// whatever that lacks. So no mark is left, and only its log tells of it.
thread_local bool has_read_past_slice = false;

void WatchLog(void* /*context*/, int /*level*/, const char* format, va_list /*arguments*/) {
  has_read_past_slice |= std::string_view(format).starts_with("bytestream overread");
}

absl::Status OutOfMemory() { return absl::ResourceExhaustedError("no memory for a video decoder"); }

class HostDecoder : public Decoder {
 public:
  HostDecoder(Codec codec, bool is_live, HoldBytes hold)
      : codec_(codec), is_live_(is_live), hold_(std::move(hold)) {}

  absl::Status Open() {
    RETURN_IF_ERROR(ffmpeg::LoadCodecs());
    static std::once_flag once;
    std::call_once(once, FFMPEG(av_log_set_callback), WatchLog);
    RETURN_IF_ERROR(hold_(kContextBytes));
    const char* name = codec_ == Codec::kH264 ? "h264" : "hevc";
    const AVCodec* codec = FFMPEG(avcodec_find_decoder_by_name)(name);
    if (codec == nullptr) {
      return absl::FailedPreconditionError(absl::StrCat("libavcodec was built without ", name));
    }
    context_.reset(FFMPEG(avcodec_alloc_context3)(codec));
    packet_.reset(FFMPEG(av_packet_alloc)());
    if (context_ == nullptr || packet_ == nullptr) return OutOfMemory();
    context_->thread_count = 1;
    context_->opaque = this;
    context_->get_buffer2 = [](AVCodecContext* context, AVFrame* frame, int flags) {
      HostDecoder& self = *static_cast<HostDecoder*>(context->opaque);
      self.failure_.Update(self.Allocate(*frame, flags));
      if (self.failure_.ok()) return 0;
      FFMPEG(av_frame_unref)(frame);
      return AVERROR(ENOMEM);
    };
    context_->error_concealment = 0;  // It would paint over the marks.
    // Damaged pictures too must come out, so that their replies keep their places.
    context_->flags |= AV_CODEC_FLAG_OUTPUT_CORRUPT | AV_CODEC_FLAG_UNALIGNED;
    // Otherwise grain is added, in a second picture.
    context_->export_side_data |= AV_CODEC_EXPORT_DATA_FILM_GRAIN;
    const int result = FFMPEG(avcodec_open2)(context_.get(), codec, nullptr);
    return result < 0 ? absl::InternalError(ffmpeg::ErrorText(result)) : absl::OkStatus();
  }

  absl::StatusOr<Report> Decode(std::string_view packet, const AccessUnit& unit,
                                int64_t tag) override {
    std::string guarded;
    if (const size_t guard_bytes = GuardBytes(codec_, unit); guard_bytes > 0) {
      packet = guarded.append(packet).append(guard_bytes, '\xFF');
    }
    allocations_ = 0;
    has_read_past_slice = false;
    Report report;
    report.has_fault = !Send(packet, tag);
    report.has_fault |= !Receive(report.shown);
    report.has_fault |= has_read_past_slice;
    RETURN_IF_ERROR(failure_);
    // It then waits as long as the stream's level allows, unless the stream names a shorter wait.
    if (!is_live_ && context_->has_b_frames > 0)
      context_->strict_std_compliance = FF_COMPLIANCE_STRICT;
    const ffmpeg::Owned<AVFrame> picture = std::move(newest_);
    report.began_picture = picture != nullptr;
    report.has_fault |= picture != nullptr && HasMarks(*picture);
    // libavcodec makes a stand-in for each picture that it misses.
    report.lacks_references = allocations_ > 1;
    return report;
  }

  void Skim(std::string_view packet) override {
    context_->skip_frame = AVDISCARD_NONKEY;  // With AVDISCARD_ALL, H.265's sets are skipped too.
    Pictures none;
    Send(packet, -1);
    Receive(none);
    context_->skip_frame = AVDISCARD_DEFAULT;
  }

  Pictures Drain() override {
    Pictures shown;
    FFMPEG(avcodec_send_packet)(context_.get(), nullptr);
    Receive(shown);
    FFMPEG(avcodec_flush_buffers)(context_.get());
    return shown;
  }

 private:
  // libavcodec copies a packet that has no buffer of its own, and pads it.
  bool Send(std::string_view packet, int64_t tag) {
    packet_->data = reinterpret_cast<uint8_t*>(const_cast<char*>(packet.data()));
    packet_->size = static_cast<int>(packet.size());
    packet_->pts = tag;
    return FFMPEG(avcodec_send_packet)(context_.get(), packet_.get()) >= 0;
  }

  bool Receive(Pictures& shown) {
    while (true) {
      ffmpeg::Owned<AVFrame> frame(FFMPEG(av_frame_alloc)());
      if (frame == nullptr) return false;
      const int result = FFMPEG(avcodec_receive_frame)(context_.get(), frame.get());
      if (result < 0) return result == AVERROR(EAGAIN) || result == AVERROR_EOF;
      shown.push_back(std::make_unique<HostPicture>(std::move(frame)));
    }
  }

  absl::Status Allocate(AVFrame& frame, int flags) {
    if (int64_t{frame.width} * frame.height > kMaxPixels) {
      return absl::InvalidArgumentError(absl::StrCat("the video is ", frame.width, "x",
                                                     frame.height, "; the limit is ", kMaxPixels,
                                                     " pixels"));
    }
    if (FFMPEG(avcodec_default_get_buffer2)(context_.get(), &frame, flags) < 0)
      return OutOfMemory();
    RETURN_IF_ERROR(Count(frame));
    // H.264's stand-ins come before the packet's own picture, and H.265's after it.
    if (++allocations_ > 1 && codec_ == Codec::kH265) return absl::OkStatus();
    Mark(frame);
    newest_.reset(FFMPEG(av_frame_clone)(&frame));
    return newest_ == nullptr ? OutOfMemory() : absl::OkStatus();
  }

  // libavcodec keeps every buffer for reuse, until the pictures' size or format changes.
  absl::Status Count(const AVFrame& frame) {
    const std::tuple shape(frame.width, frame.height, frame.format);
    if (std::exchange(shape_, shape) != shape) buffers_.clear();
    if (!buffers_.insert(frame.data[0]).second) return absl::OkStatus();
    // Motion vectors and the like take up to this much beside each picture, and once more in all.
    int64_t bytes = int64_t{frame.width} * frame.height * 3 / 4;
    for (const AVBufferRef* plane : frame.buf) bytes += plane != nullptr ? plane->size : 0;
    return hold_(kContextBytes + (std::ssize(buffers_) + 1) * bytes);
  }

  const Codec codec_;
  const bool is_live_;
  const HoldBytes hold_;
  ffmpeg::Owned<AVCodecContext> context_;
  ffmpeg::Owned<AVPacket> packet_;
  absl::Status failure_;
  std::tuple<int, int, int> shape_;
  std::set<const uint8_t*> buffers_;
  // Of the packet that is being decoded.
  int allocations_ = 0;
  ffmpeg::Owned<AVFrame> newest_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Decoder>> OpenHostDecoder(Codec codec, bool is_live,
                                                         Decoder::HoldBytes hold) {
  auto decoder = std::make_unique<HostDecoder>(codec, is_live, std::move(hold));
  RETURN_IF_ERROR(decoder->Open());
  return decoder;
}

}  // namespace convlane::video
