// What a stream remembers of its objects from one frame to the next.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "server/request/request.h"

namespace convlane::models {

inline constexpr std::string_view kTrackIds = "track_ids";

// A job calls Update once, and then IsDue for any number of tracks, all on one thread at a time.
class Tracking {
 public:
  virtual ~Tracking() = default;

  // The client's. The request's own is lower, so that the tracker sees weak objects too.
  virtual float score_threshold() const = 0;
  // Takes a detector's whole answer, in the frame's pixels and before any second model. It may drop
  // objects, and appends kTrackIds, INT64 [objects].
  virtual absl::Status Update(std::vector<WireTensor>& answer) = 0;
  // Whether a second model that is wanted once in `every` frames runs on this track now. Yes counts
  // as a run.
  virtual bool IsDue(std::string_view second_model, int64_t track_id, int every) = 0;
};

}  // namespace convlane::models
