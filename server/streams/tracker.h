// Follows boxes from frame to frame, as ByteTrack does (Zhang and others, 2022).
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "server/streams/motion.h"

namespace convlane::streams {

struct Detection {
  Box box;
  float score = 0;
  int class_index = 0;
  bool is_strong = false;  // A weak one can only keep a track going.
  int region = 0;          // A track stays in its own.
};

// One thread at a time uses it.
class Tracker {
 public:
  static constexpr size_t kMaxTracks = 4096;
  static constexpr int kGraceFrames = 30;  // For which a track may go unseen.

  struct Sighting {
    int detection = 0;
    int64_t track_id = 0;
    Box box;  // Smoothed.
  };

  // Returns the strong detections that belong to a track, in their order. After the first frame, an
  // object gets its track when it is seen for the second time in a row. `frames_passed` is 1,
  // unless frames were left out.
  std::vector<Sighting> Update(std::span<const Detection> detections, int64_t frames_passed);
  // Whether the latest update had to leave new objects without a track.
  bool is_full() const { return is_full_; }

  // Whether `model` has yet to see this track, last saw it `every` updates ago, or saw it much
  // smaller. Yes counts as seeing it.
  bool IsDue(std::string_view model, int64_t track_id, int every);

 private:
  struct Look {
    int64_t update = 0;
    float area = 0;
  };

  struct Track {
    Motion motion;
    Box extent;  // Of all its detections.
    int class_index = 0;
    int region = 0;
    int64_t id = 0;  // 0 until it is confirmed.
    int64_t frames_unseen = 0;
    int detection = 0;  // In this update, or kUnassigned.
    std::map<std::string, Look, std::less<>> looks;
  };

  struct Round;

  void Match(const Round& round, std::span<const Detection> detections, std::vector<bool>& taken);
  void StartTracks(std::span<const Detection> detections, const std::vector<bool>& taken);

  std::vector<Track> tracks_;  // The oldest first.
  int64_t updates_ = 0;
  int64_t last_id_ = 0;
  bool is_full_ = false;
};

}  // namespace convlane::streams
