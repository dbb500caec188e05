// Reads the video of a file or of an RTSP camera.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "client/video/decoder.h"
#include "client/video/url.h"
#include "kernels/ops/tensor.h"

struct AVBSFContext;
struct AVFormatContext;
struct AVStream;

namespace convlane::watch {

// One picture: a packet that the server can decode, or a frame that was decoded here.
struct Unit {
  int64_t index = 0;           // From 0, in the order in which they are read.
  std::optional<double> time;  // In seconds. Bare streams have none, nor has a camera's first.
  bool key = true;             // Decoding can start here.
  bool corrupt = false;
  bool hidden = false;           // It was trimmed off, but later pictures refer to it.
  std::optional<Tensor> packet;  // One access unit in Annex B form.
  Frame frame;
};

struct VideoInfo {
  std::string codec;  // "h264" or "h265"; empty if the units are frames.
  int width = 0;      // Before rotation. A camera's may be 0.
  int height = 0;
  Orientation orientation;
  double pixel_aspect = 1;  // An upright pixel's width over its height.
  double frames_per_second = 0;
  int reorder_depth = 0;  // How many packets a decoder holds back, because of B-frames.
  std::optional<double> duration;
};

// For one thread at a time. No message holds a URL's password.
class Source {
 public:
  struct Options {
    std::string location;  // A path, or an rtsp:// or rtsps:// URL.
    CameraTrust trust;
    bool always_decode = false;   // Gives frames, even of a codec that the server decodes.
    std::function<bool()> abort;  // Is asked while a camera is awaited.
  };

  static absl::StatusOr<std::unique_ptr<Source>> Open(Options options);
  Source(const Source&) = delete;
  Source& operator=(const Source&) = delete;
  ~Source();

  const VideoInfo& info() const { return info_; }

  // Gives nullopt at a file's end. A camera's units end only with an UNAVAILABLE error.
  absl::StatusOr<std::optional<Unit>> Read();

  // `packet` after the parameter sets of the SDP or the container, to be a stream's first.
  Tensor WithParameterSets(const Tensor& packet) const;

  // For the packets that `Read` gives.
  absl::StatusOr<Decoder> MakeDecoder() const;

 private:
  explicit Source(Options options) : options_(std::move(options)) {}

  absl::Status OpenContainer();
  absl::Status ChooseStream();
  absl::StatusOr<bool> ReadPacket();  // Into `packet_`. False at a file's end.
  absl::StatusOr<std::optional<Unit>> ReadAccessUnit();
  absl::StatusOr<std::optional<Unit>> ReadFrame();
  bool HasTimedOut() const;
  bool IsCutShort() const;
  int64_t StampOfPacket() const;
  std::optional<double> TimeOf(int64_t stamp) const;
  absl::Status Failure(std::string_view reason) const;
  absl::Status Failure(int result) const;

  const Options options_;
  absl::Time deadline_ = absl::InfiniteFuture();
  AVFormatContext* container_ = nullptr;
  AVStream* stream_ = nullptr;
  AVBSFContext* to_annex_b_ = nullptr;
  std::optional<Decoder> decoder_;
  ffmpeg::Owned<AVPacket> packet_;
  VideoInfo info_;
  int64_t units_ = 0;
  bool drained_ = false;
};

}  // namespace convlane::watch
