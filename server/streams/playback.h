// A stream's video decoder, and its share of the server.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "absl/status/statusor.h"
#include "media/video/player.h"
#include "server/core/admission.h"
#include "server/streams/directions.h"

namespace convlane::streams {

// One thread at a time uses it. Its calls are slow, and so belong on a worker.
class Playback {
 public:
  Playback(core::Admission& admission, std::shared_ptr<core::Admission::Account> account)
      : ticket_(admission, std::move(account)) {}

  // As Player's. The first packet opens the decoder, and so does one with another codec.
  absl::StatusOr<video::Player::Results> Play(Directions& directions, int64_t tag);
  video::Player::Results Close();

 private:
  core::Admission::Ticket ticket_;
  std::optional<video::Codec> codec_;
  std::optional<video::Player> player_;
};

}  // namespace convlane::streams
