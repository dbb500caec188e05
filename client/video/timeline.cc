#include "client/video/timeline.h"

#include <algorithm>
#include <utility>

namespace convlane::watch {

void Timeline::StartStream(bool live, double frames_per_second) {
  period_ = 1 / frames_per_second;
  offset_ = live ? std::nullopt : std::optional(0.0);
  reconnected_ = live;
  id_offset_ = highest_id_;
}

Timeline::Place Timeline::Add(const Sent& picture, bool damaged) {
  const bool reconnected = std::exchange(reconnected_, false);
  double step = period_ * static_cast<double>(1 + picture.left_out);
  if (reconnected)
    step = std::max(step, std::chrono::duration<double>(picture.read_at - last_read_at_).count());
  Place place{.frame = last_.frame + 1 + picture.left_out, .time = empty() ? 0 : last_.time + step};
  if (picture.time) {
    if (!offset_) offset_ = place.time - *picture.time;
    if (*picture.time + *offset_ > whole_time_) place.time = *picture.time + *offset_;
  }
  if (!damaged) whole_time_ = place.time;  // A damaged picture may come ahead of its turn.
  const bool lost_packets = picture.left_out > 0 && !picture.pixels;
  if (!empty() && (reconnected || lost_packets)) place.gap = place.time - last_.time;
  last_read_at_ = picture.read_at;
  return last_ = place;
}

void Timeline::Renumber(client::Answers& answers) {
  for (client::Answer& answer : answers) {
    auto* findings = std::get_if<client::Findings>(&answer);
    if (findings == nullptr) continue;
    for (client::Finding& finding : findings->list) {
      if (finding.track_id) highest_id_ = std::max(highest_id_, *finding.track_id += id_offset_);
    }
  }
}

}  // namespace convlane::watch
