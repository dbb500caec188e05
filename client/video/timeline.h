// Gives a video's frames their numbers, times and track ids, which go on from stream to stream.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>

#include "client/library/answer.h"
#include "client/video/sender.h"

namespace convlane::watch {

// It reads no clock.
class Timeline {
 public:
  struct Place {
    int64_t frame = -1;  // From 0, in display order.
    double time = 0;     // In seconds, from a file's start or from a camera's first frame.
    double gap = 0;      // The seconds since the frame before, if video was lost between them.
  };

  void StartStream(bool live, double frames_per_second);
  // For each picture, in display order.
  Place Add(const Sent& picture, bool damaged);
  // The server's ids start again on each stream.
  void Renumber(client::Answers& answers);

  bool empty() const { return last_.frame < 0; }

 private:
  Place last_;
  std::chrono::steady_clock::time_point last_read_at_;
  std::optional<double> whole_time_;  // Of the last picture that was not damaged.
  double period_ = 0;
  std::optional<double> offset_;  // From the source's time to ours.
  bool reconnected_ = false;
  int64_t highest_id_ = 0;
  int64_t id_offset_ = 0;
};

}  // namespace convlane::watch
