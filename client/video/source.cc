#include "client/video/source.h"

extern "C" {
#include <libavcodec/bsf.h>
#include <libavformat/avformat.h>
#include <libavutil/display.h>
}

#include <algorithm>
#include <cmath>
#include <span>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "client/video/stated_size.h"
#include "client/video/url.h"

namespace convlane::watch {
namespace {

using namespace std::string_view_literals;

constexpr int kCameraTimeoutSeconds = 10;
constexpr double kUsualRate = 25;

// UDP loses packets. A long look at the stream would only make its first frames late.
constexpr const char* kCameraOptions = "rtsp_transport=tcp:fpsprobesize=0:analyzeduration=1";
// A playlist could otherwise name a URL.
constexpr const char* kFileOptions = "protocol_whitelist=file";

struct ServerCodec {
  AVCodecID id;
  const char* name;
  const char* to_annex_b;
};
constexpr ServerCodec kServerCodecs[] = {{AV_CODEC_ID_H264, "h264", "h264_mp4toannexb"},
                                         {AV_CODEC_ID_HEVC, "h265", "hevc_mp4toannexb"}};

Tensor Joined(std::span<const uint8_t> first, std::span<const uint8_t> second = {}) {
  Tensor bytes(TensorType::Make(DType::kUint8, {std::ssize(first) + std::ssize(second)}).value());
  std::ranges::copy(second, std::ranges::copy(first, bytes.mutable_values<uint8_t>().begin()).out);
  return bytes;
}

Orientation OrientationOf(const AVCodecParameters& video) {
  const AVPacketSideData* given = FFMPEG(av_packet_side_data_get)(
      video.coded_side_data, video.nb_coded_side_data, AV_PKT_DATA_DISPLAYMATRIX);
  if (given == nullptr || given->size < 9 * sizeof(int32_t)) return {};
  const auto* matrix = reinterpret_cast<const int32_t*>(given->data);
  const double anticlockwise = FFMPEG(av_display_rotation_get)(matrix);
  if (std::isnan(anticlockwise)) return {};
  return {.flips = int64_t{matrix[0]} * matrix[4] < int64_t{matrix[1]} * matrix[3],
          .rotation = static_cast<int>(4 - std::lround(anticlockwise / 90)) % 4 * 90};
}

}  // namespace

absl::StatusOr<std::unique_ptr<Source>> Source::Open(Options options) {
  const std::string& location = options.location;
  if (IsUrl(location) && !location.starts_with("rtsp://") && !UsesTls(location)) {
    return absl::InvalidArgumentError(
        absl::StrCat(WithoutSecrets(location), ": a camera's URL starts with rtsp:// or rtsps://"));
  }
  if (IsUrl(location) && HasWrongPort(location)) {
    return absl::InvalidArgumentError(
        absl::StrCat(WithoutSecrets(location),
                     ": the port is not a number, or a /, ? or # in the password is not "
                     "percent-encoded; # is %23"));
  }
  RETURN_IF_ERROR(ffmpeg::LoadFormats());
  std::unique_ptr<Source> source(new Source(std::move(options)));
  RETURN_IF_ERROR(source->OpenContainer());
  RETURN_IF_ERROR(source->ChooseStream());
  return source;
}

Source::~Source() {
  FFMPEG(av_bsf_free)(&to_annex_b_);
  FFMPEG(avformat_close_input)(&container_);
}

absl::Status Source::OpenContainer() {
  const bool live = IsUrl(options_.location);
  packet_.reset(FFMPEG(av_packet_alloc)());
  container_ = FFMPEG(avformat_alloc_context)();
  const auto interrupted = [](void* opaque) -> int {
    const Source& source = *static_cast<const Source*>(opaque);
    return source.HasTimedOut() || (source.options_.abort && source.options_.abort());
  };
  if (live) container_->interrupt_callback = {interrupted, this};
  deadline_ = absl::Now() + absl::Seconds(kCameraTimeoutSeconds);

  AVDictionary* settings = nullptr;
  FFMPEG(av_dict_parse_string)(&settings, live ? kCameraOptions : kFileOptions, "=", ":", 0);
  if (const CameraTrust& trust = options_.trust; UsesTls(options_.location)) {
    FFMPEG(av_dict_set)(&settings, "tls_verify", trust.insecure ? "0" : "1", 0);
    if (!trust.authority_file.empty()) {
      FFMPEG(av_dict_set)(&settings, "ca_file", trust.authority_file.c_str(), 0);
    }
  }
  const std::string url = absl::StrCat(live ? "" : "file:", options_.location);
  int result = FFMPEG(avformat_open_input)(&container_, url.c_str(), nullptr, &settings);
  FFMPEG(av_dict_free)(&settings);
  // FFmpeg has no other code for a handshake that failed.
  if (result == AVERROR(EIO) && UsesTls(options_.location) && !options_.trust.insecure &&
      !HasTimedOut()) {
    return Failure(
        "TLS failed, most likely because the camera's certificate is not trusted or does not name "
        "this address; see --camera-ca and --camera-insecure");
  }
  if (result >= 0) result = FFMPEG(avformat_find_stream_info)(container_, nullptr);
  return result < 0 ? Failure(result) : absl::OkStatus();
}

absl::Status Source::ChooseStream() {
  const int best = FFMPEG(av_find_best_stream)(container_, AVMEDIA_TYPE_VIDEO, -1, -1, nullptr, 0);
  if (best < 0) return Failure("it has no video that FFmpeg can read");
  stream_ = container_->streams[best];
  const AVCodecParameters& video = *stream_->codecpar;
  const AVRational rate = FFMPEG(av_guess_frame_rate)(container_, stream_, nullptr);
  info_ = {.width = video.width,
           .height = video.height,
           .orientation = OrientationOf(video),
           .frames_per_second = rate.num > 0 && rate.den > 0 ? av_q2d(rate) : kUsualRate,
           .reorder_depth = video.video_delay};
  if (const double aspect =
          av_q2d(FFMPEG(av_guess_sample_aspect_ratio)(container_, stream_, nullptr));
      aspect > 0) {
    info_.pixel_aspect = info_.orientation.rotation % 180 == 0 ? aspect : 1 / aspect;
  }
  if (container_->duration > 0) {
    info_.duration = static_cast<double>(container_->duration) / AV_TIME_BASE;
  }

  const auto* codec = std::ranges::find(kServerCodecs, video.codec_id, &ServerCodec::id);
  // The server turns pictures, but does not mirror them.
  if (codec == std::end(kServerCodecs) || options_.always_decode || info_.orientation.flips) {
    absl::StatusOr<Decoder> decoder = Decoder::Open(video);
    if (!decoder.ok()) return Failure(decoder.status().message());
    decoder_ = *std::move(decoder);
    return absl::OkStatus();
  }
  info_.codec = codec->name;
  int result = FFMPEG(av_bsf_list_parse_str)(codec->to_annex_b, &to_annex_b_);
  if (result >= 0) result = FFMPEG(avcodec_parameters_copy)(to_annex_b_->par_in, &video);
  if (result >= 0) result = FFMPEG(av_bsf_init)(to_annex_b_);
  return result < 0 ? Failure(result) : absl::OkStatus();
}

absl::StatusOr<std::optional<Unit>> Source::Read() {
  ASSIGN_OR_RETURN(std::optional<Unit> unit, decoder_ ? ReadFrame() : ReadAccessUnit());
  if (!unit && IsCutShort()) return Failure("the file is cut short, and may lack its last frames");
  return unit;
}

// FFmpeg ends such a file as it does a whole one.
bool Source::IsCutShort() const {
  const AVIndexEntry* last = FFMPEG(avformat_index_get_entry)(
      stream_, FFMPEG(avformat_index_get_entries_count)(stream_) - 1);
  const int64_t size = FFMPEG(avio_size)(container_->pb);
  return (last != nullptr && last->pos + last->size > size) || StatedSize(options_.location) > size;
}

// An AVI tells only when to decode. Without B-frames, that is also when to show.
int64_t Source::StampOfPacket() const {
  const bool is_in_order = info_.reorder_depth == 0 && !IsUrl(options_.location);
  return packet_->pts == AV_NOPTS_VALUE && is_in_order ? packet_->dts : packet_->pts;
}

absl::StatusOr<bool> Source::ReadPacket() {
  deadline_ = absl::Now() + absl::Seconds(kCameraTimeoutSeconds);
  do {
    FFMPEG(av_packet_unref)(packet_.get());
    const int result = FFMPEG(av_read_frame)(container_, packet_.get());
    if (result == AVERROR_EOF && !IsUrl(options_.location)) return false;
    // When a wait is cut off, FFmpeg first gives the packet that its parser held.
    if (result < 0 || HasTimedOut()) return Failure(result);
  } while (packet_->stream_index != stream_->index || packet_->size == 0);
  return true;
}

absl::StatusOr<std::optional<Unit>> Source::ReadAccessUnit() {
  ASSIGN_OR_RETURN(const bool more, ReadPacket());
  if (!more) return std::nullopt;
  Unit unit{.index = units_++,
            .time = TimeOf(StampOfPacket()),
            .key = (packet_->flags & AV_PKT_FLAG_KEY) != 0,
            .corrupt = (packet_->flags & AV_PKT_FLAG_CORRUPT) != 0,
            .hidden = (packet_->flags & AV_PKT_FLAG_DISCARD) != 0,
            .packet = Joined(std::span(packet_->data, packet_->size))};
  if (FFMPEG(av_bsf_send_packet)(to_annex_b_, packet_.get()) >= 0 &&
      FFMPEG(av_bsf_receive_packet)(to_annex_b_, packet_.get()) >= 0) {
    unit.packet = Joined(std::span(packet_->data, packet_->size));
  } else {
    unit.corrupt = true;
  }
  return unit;
}

absl::StatusOr<std::optional<Unit>> Source::ReadFrame() {
  for (;;) {
    if (Frame frame = decoder_->Receive()) {
      return Unit{.index = units_++,
                  .time = TimeOf(frame->best_effort_timestamp),
                  .corrupt = (frame->flags & AV_FRAME_FLAG_CORRUPT) != 0,
                  .frame = std::move(frame)};
    }
    if (drained_) return std::nullopt;
    ASSIGN_OR_RETURN(const bool more, ReadPacket());
    drained_ = !more;
    decoder_->Send(more ? packet_.get() : nullptr);
  }
}

Tensor Source::WithParameterSets(const Tensor& packet) const {
  const std::span sets(stream_->codecpar->extradata, stream_->codecpar->extradata_size);
  const std::string_view start(reinterpret_cast<const char*>(sets.data()), sets.size());
  // From MP4's form, the filter itself puts them before each key frame.
  const bool annex_b = start.starts_with("\0\0\1"sv) || start.starts_with("\0\0\0\1"sv);
  return annex_b ? Joined(sets, packet.values<uint8_t>()) : packet;
}

absl::StatusOr<Decoder> Source::MakeDecoder() const { return Decoder::Open(*to_annex_b_->par_out); }

std::optional<double> Source::TimeOf(int64_t stamp) const {
  if (stamp == AV_NOPTS_VALUE) return std::nullopt;
  const int64_t start = container_->start_time == AV_NOPTS_VALUE ? 0 : container_->start_time;
  return static_cast<double>(stamp) * av_q2d(stream_->time_base) -
         static_cast<double>(start) / AV_TIME_BASE;
}

bool Source::HasTimedOut() const { return IsUrl(options_.location) && absl::Now() > deadline_; }

absl::Status Source::Failure(std::string_view reason) const {
  const bool live = IsUrl(options_.location);
  return {live ? absl::StatusCode::kUnavailable : absl::StatusCode::kInvalidArgument,
          absl::StrCat(WithoutSecrets(options_.location), ": ", reason)};
}

absl::Status Source::Failure(int result) const {
  if (HasTimedOut()) {
    return Failure(absl::StrCat("nothing came for ", kCameraTimeoutSeconds, " s"));
  }
  return Failure(result == AVERROR_EOF ? "the stream ended" : ffmpeg::ErrorText(result));
}

}  // namespace convlane::watch
