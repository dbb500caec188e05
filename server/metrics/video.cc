#include "server/metrics/video.h"

#include <prometheus/counter.h>
#include <prometheus/registry.h>

#include <string>

namespace convlane::metrics {

Video::Video(prometheus::Registry& registry) {
  const auto family = [&](const char* name, const char* help) -> auto& {
    return prometheus::BuildCounter().Name(name).Help(help).Register(registry);
  };
  packets_ = &family("convlane_video_packets_total", "Video packets given to a decoder.").Add({});
  decoding_seconds_ =
      &family("convlane_video_decode_seconds_total", "Workers' time spent on video.").Add({});
  auto& skips = family("convlane_skipped_total", "Packets and frames on which no model ran.");
  for (size_t i = 0; i < skips_.size(); ++i) {
    skips_[i] = &skips.Add({{"reason", std::string(kSkipNames[i])}});
  }
}

void Video::AddPacket() { packets_->Increment(); }

void Video::AddDecodingTime(double micros) { decoding_seconds_->Increment(micros / 1e6); }

void Video::AddSkip(Skip reason) { skips_[static_cast<int>(reason)]->Increment(); }

}  // namespace convlane::metrics
