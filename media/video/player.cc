#include "media/video/player.h"

#include <algorithm>
#include <ranges>

#include "absl/status/status_macros.h"
#include "kernels/ops/errors.h"

namespace convlane::video {

absl::StatusOr<Player::Results> Player::Play(std::string_view packet, int64_t tag,
                                             bool follows_loss, std::optional<int64_t> time) {
  Results results;
  const Held held{.tag = tag, .time = time.value_or(tag), .bytes = packet.size()};
  absl::StatusOr<AccessUnit> unit = ReadAccessUnit(codec_, packet);
  if (follows_loss || !unit.ok()) until_whole_.reset();
  if (!unit.ok()) {
    // A client's mistake shows at once. Later, the data has suffered on its way.
    if (has_started_) {
      ruined_.emplace(held.time, held);
      Release(results);
    } else {
      results.push_back({.tag = tag, .status = unit.status()});
    }
    return results;
  }
  unit->uses_cabac = uses_cabac_ = unit->uses_cabac.value_or(uses_cabac_);
  has_parameters_ |= unit->has_sequence_parameters;
  if (unit->recovers_after && !has_parameters_) {
    results.push_back({tag, Invalid("the key frame cannot be decoded, because no packet has held "
                                    "the stream's parameter sets; send them first")});
    return results;
  }
  has_started_ |= unit->recovers_after.has_value();
  if (has_started_ && unit->has_slices) {
    RETURN_IF_ERROR(Decode(packet, *unit, held, results));
  } else {
    decoder_->Skim(packet);
    results.push_back({.tag = tag});
  }
  return results;
}

Player::Results Player::Drain() {
  Results results;
  Show(decoder_->Drain(), results);
  while (!held_.empty()) GiveUpOldest(results);
  Release(results);
  return results;
}

absl::Status Player::Decode(std::string_view packet, const AccessUnit& unit, Held held,
                            Results& results) {
  // Damage may have confused the decoder about the order of pictures.
  if (unit.is_closed && until_whole_ != 0) results = Drain();
  ASSIGN_OR_RETURN(Decoder::Report report, decoder_->Decode(packet, unit, held.tag));

  if (until_whole_ > 0 && unit.is_reference && report.began_picture) --*until_whole_;
  if (report.lacks_references && !unit.is_leading && !unit.recovers_after) until_whole_.reset();
  if (unit.recovers_after) {
    if (report.lacks_references) until_whole_.reset();
    NoteKeyFrame(unit, held);
    last_key_ = held.tag;
  }
  // Only H.264's second fields, and leaders that lack their references, rightly begin no picture.
  const bool has_fault =
      report.has_fault || (!report.began_picture && codec_ == Codec::kH265 && !unit.is_leading);
  if (!unit.is_leading) {
    if (has_fault) until_whole_.reset();
  } else if (const auto key = held_.find(last_key_); key != held_.end()) {
    key->second.damages_leaders |= has_fault || report.lacks_references;
  }
  held.is_damaged = has_fault || until_whole_ != 0;

  if (report.began_picture) held_[held.tag] = held;
  Show(std::move(report.shown), results);
  if (!report.began_picture && held.is_damaged) ruined_.emplace(held.time, held);
  if (!report.began_picture && !held.is_damaged) results.push_back({.tag = held.tag});
  Release(results);
  return absl::OkStatus();
}

void Player::NoteKeyFrame(const AccessUnit& unit, Held& held) {
  held.is_key = unit.recovers_after == 0;
  held.damages_leaders = until_whole_ != 0 && !unit.is_closed;
  until_whole_ = std::min(*unit.recovers_after, until_whole_.value_or(*unit.recovers_after));
}

void Player::Show(Pictures pictures, Results& results) {
  for (std::unique_ptr<Picture>& picture : pictures) {
    const Picture::Facts facts = picture->facts();
    const auto own = held_.find(facts.tag);
    if (own == held_.end()) continue;
    // What was decoded before a key frame is shown before it, or never.
    while (own->second.is_key && held_.begin() != own) GiveUpOldest(results);
    ReleaseRuinedBefore(own->second.time, results);
    const bool leads_damaged = std::any_of(
        held_.begin(), own, [](const auto& earlier) { return earlier.second.damages_leaders; });
    // Its second field may have come in a later packet.
    const bool may_lack_field = facts.is_interlaced && until_whole_ != 0;
    results.push_back({.tag = facts.tag,
                       .is_damaged = own->second.is_damaged || leads_damaged || may_lack_field,
                       .picture = std::move(picture)});
    held_.erase(own);
  }
}

void Player::Release(Results& results) {
  while (HoldsTooMuch()) ruined_.empty() ? GiveUpOldest(results) : ReleaseEarliestRuined(results);
  const auto must_wait = [&](const Held& ruined) {
    return std::ranges::any_of(held_ | std::views::values, [&](const Held& other) {
      return !other.is_damaged && other.time <= ruined.time;
    });
  };
  while (!ruined_.empty() && !must_wait(ruined_.begin()->second)) ReleaseEarliestRuined(results);
}

void Player::ReleaseRuinedBefore(int64_t time, Results& results) {
  while (!ruined_.empty() && ruined_.begin()->first < time) ReleaseEarliestRuined(results);
}

void Player::ReleaseEarliestRuined(Results& results) {
  results.push_back({.tag = ruined_.begin()->second.tag, .is_damaged = true});
  ruined_.erase(ruined_.begin());
}

bool Player::HoldsTooMuch() const {
  size_t bytes = 0;
  for (const auto& [tag, held] : held_) bytes += held.bytes;
  for (const auto& [time, held] : ruined_) bytes += held.bytes;
  return held_.size() + ruined_.size() > kMaxHeldPackets || bytes > kMaxHeldBytes;
}

void Player::GiveUpOldest(Results& results) {
  results.push_back({.tag = held_.begin()->first, .is_damaged = held_.begin()->second.is_damaged});
  held_.erase(held_.begin());
}

}  // namespace convlane::video
