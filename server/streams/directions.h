// The parts of a request that are meant for its stream, and not for its model.
#pragma once

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "media/video/decoder.h"
#include "server/models/model.h"

namespace convlane::streams {

struct Directions {
  std::optional<absl::Cord> packet;
  std::optional<video::Codec> codec;
  int quarter_turns = 0;  // Clockwise.
  bool follows_loss = false;
  bool has_low_delay = false;

  // These apply to frames too.
  std::optional<int64_t> time_us;
  double max_fps = 0;  // 0 is no limit.
  bool tracks = false;
  bool is_live = false;  // newest_wins, where it is for the stream to honour.
};

// Takes them out of `request`.
absl::StatusOr<Directions> TakeDirections(const models::Model& model, models::Request& request);

// For a request that is on no stream: refuses what would need one.
absl::Status RefuseDirections(const models::Model& model, const models::Request& request);

// Makes a frame's request of what is left of a packet's.
absl::Status PutFrame(video::Pixels pixels, models::Request& request);

}  // namespace convlane::streams
