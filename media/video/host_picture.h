// A picture that libavcodec decoded.
#pragma once

#include <utility>

#include "media/video/decoder.h"
#include "media/video/ffmpeg.h"

namespace convlane::video {

class HostPicture : public Picture {
 public:
  // The frame's pts is its tag.
  explicit HostPicture(ffmpeg::Owned<AVFrame> frame) : frame_(std::move(frame)) {}

  Facts facts() const override;
  absl::StatusOr<Pixels> Read(int clockwise_quarter_turns) const override;

 private:
  const ffmpeg::Owned<AVFrame> frame_;
};

}  // namespace convlane::video
