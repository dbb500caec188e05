// Writes frames to a video file, as H.264.
#pragma once

#include <filesystem>
#include <string>

#include "absl/status/statusor.h"
#include "client/video/decoder.h"
#include "kernels/ops/tensor.h"

struct AVFormatContext;

namespace convlane::watch {

// FFmpeg's name for the container that the extension asks for.
absl::StatusOr<std::string> ContainerOfName(const std::filesystem::path& path);

// The file is opened by the first frame, whose size the later ones are scaled to.
class Writer {
 public:
  Writer(std::filesystem::path path, std::string container)
      : path_(std::move(path)), container_name_(std::move(container)) {}
  Writer(const Writer&) = delete;
  Writer& operator=(const Writer&) = delete;
  ~Writer();

  // `pixels` is UINT8 [height, width, 1 or 3]. It is shown from `time`, in seconds, until the next
  // frame, or for `duration` if it is the last.
  absl::Status Write(const Tensor& pixels, double time, double duration, double pixel_aspect);
  // Makes the file playable. It is an error if there was no frame.
  absl::Status Finish();

 private:
  absl::Status Open(int width, int height, double duration, double pixel_aspect);
  absl::Status Encode(const AVFrame* frame);

  const std::filesystem::path path_;
  const std::string container_name_;
  AVFormatContext* container_ = nullptr;
  ffmpeg::Owned<AVCodecContext> encoder_;
  Converter converter_;
  int64_t last_stamp_ = -1;
  int64_t ticks_per_frame_ = 0;
};

}  // namespace convlane::watch
