#include "client/video/replay.h"

#include <optional>

namespace convlane::watch {
namespace {

// A picture comes out within this many packets of its own, or never.
constexpr int64_t kLongestDelay = 40;

}  // namespace

Frame Replay::Take(int64_t index) {
  decoded_.erase(decoded_.begin(), decoded_.lower_bound(index - kLongestDelay));
  while (!decoded_.contains(index)) {
    if (Frame frame = decoder_.Receive()) {
      const int64_t its_index = frame->pts;
      decoded_[its_index] = std::move(frame);
      continue;
    }
    if (drained_ || last_index_ > index + kLongestDelay) return nullptr;
    std::optional<Unit> unit = sender_.NextPacket();
    drained_ = !unit;
    const ffmpeg::Owned<AVPacket> packet(unit ? FFMPEG(av_packet_alloc)() : nullptr);
    if (unit) {
      // FFmpeg copies bytes that it does not own, and pads them as its decoders need.
      packet->data = unit->packet->mutable_values<uint8_t>().data();
      packet->size = static_cast<int>(unit->packet->bytes().size());
      packet->pts = last_index_ = unit->index;
    }
    decoder_.Send(packet.get());
  }
  return std::move(decoded_.extract(index).mapped());
}

}  // namespace convlane::watch
