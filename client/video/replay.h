// Decodes the packets that were sent, as their replies come, so that results can be drawn.
#pragma once

#include <cstdint>
#include <map>
#include <utility>

#include "client/video/decoder.h"
#include "client/video/sender.h"

namespace convlane::watch {

class Replay {
 public:
  Replay(Decoder decoder, Sender& sender) : decoder_(std::move(decoder)), sender_(sender) {}

  // The picture of the packet with this index, or null if it has none. It is asked for each packet
  // in the order of their replies, and may wait for later packets.
  Frame Take(int64_t index);

 private:
  Decoder decoder_;
  Sender& sender_;
  std::map<int64_t, Frame> decoded_;
  int64_t last_index_ = -1;
  bool drained_ = false;
};

}  // namespace convlane::watch
