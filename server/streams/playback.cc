#include "server/streams/playback.h"

#include <algorithm>
#include <iterator>

#include "absl/status/status_macros.h"
#include "kernels/ops/errors.h"

namespace convlane::streams {

using video::Player;

absl::StatusOr<Player::Results> Playback::Play(Directions& directions, int64_t tag) {
  absl::Cord packet = std::exchange(*directions.packet, {});
  Player::Results results;
  if (directions.codec && directions.codec != codec_) {
    results = Close();
    RETURN_IF_ERROR(ticket_.HoldDecoder(0));
    const auto hold = [this](int64_t bytes) { return ticket_.HoldDecoder(bytes); };
    const bool is_live = directions.is_live || directions.has_low_delay;
    ASSIGN_OR_RETURN(auto decoder, video::OpenHostDecoder(*directions.codec, is_live, hold));
    codec_ = directions.codec;
    player_.emplace(*codec_, std::move(decoder));
  }
  if (!player_) {
    results.push_back(
        {tag, Invalid("a stream's first packet needs the parameter codec, h264 or h265")});
    return results;
  }
  ASSIGN_OR_RETURN(
      Player::Results more,
      player_->Play(packet.Flatten(), tag, directions.follows_loss, directions.time_us));
  std::ranges::move(more, std::back_inserter(results));
  return results;
}

Player::Results Playback::Close() {
  if (!player_) return {};
  Player::Results results = player_->Drain();
  player_.reset();
  codec_.reset();
  return results;
}

}  // namespace convlane::streams
