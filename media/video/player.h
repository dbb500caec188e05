// Says what became of each packet of a stream: a whole picture, a damaged one, or none.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "media/video/decoder.h"

namespace convlane::video {

// One thread at a time uses it.
//
// Any picture may refer to those decoded before it, back to a key frame. So a fault or a loss
// damages every picture until the next key frame, and also those that follow that key frame but are
// shown before it.
class Player {
 public:
  // No stream reorders more pictures.
  static constexpr size_t kMaxHeldPackets = 16;
  // Their sender waits for them, and has a window of bytes too.
  static constexpr size_t kMaxHeldBytes = size_t{48} << 20;

  struct Result {
    int64_t tag = 0;
    absl::Status status;  // Why the packet was refused.
    bool is_damaged = false;
    std::unique_ptr<Picture> picture;  // Null if it gave none.
  };
  using Results = std::vector<Result>;

  Player(Codec codec, std::unique_ptr<Decoder> decoder)
      : codec_(codec), decoder_(std::move(decoder)) {}

  // Tags must increase. Each packet has one result, now or later, and pictures come in display
  // order. `time` places a packet that is too damaged to give a picture; by default, its tag does.
  // After an error, which is the decoder's, no more results come.
  absl::StatusOr<Results> Play(std::string_view packet, int64_t tag, bool follows_loss,
                               std::optional<int64_t> time = {});
  // The results that are still due.
  Results Drain();

 private:
  struct Held {
    int64_t tag = 0;
    int64_t time = 0;
    size_t bytes = 0;
    bool is_damaged = false;
    bool is_key = false;
    bool damages_leaders = false;  // Those that are decoded after it, and shown before it.
  };

  absl::Status Decode(std::string_view packet, const AccessUnit& unit, Held held, Results& results);
  void NoteKeyFrame(const AccessUnit& unit, Held& held);
  void Show(Pictures pictures, Results& results);
  // Gives the results of the ruined packets that need wait no longer.
  void Release(Results& results);
  void ReleaseRuinedBefore(int64_t time, Results& results);
  void ReleaseEarliestRuined(Results& results);
  bool HoldsTooMuch() const;
  void GiveUpOldest(Results& results);

  const Codec codec_;
  const std::unique_ptr<Decoder> decoder_;
  std::map<int64_t, Held> held_;  // By tag.
  // By time. They gave no picture, and wait for the whole ones that are shown before them.
  std::multimap<int64_t, Held> ruined_;
  bool has_parameters_ = false;
  bool uses_cabac_ = false;  // As the latest parameter set says.
  bool has_started_ = false;
  // The reference pictures still to come before the stream is whole. None until a key frame.
  std::optional<int> until_whole_;
  int64_t last_key_ = -1;
};

}  // namespace convlane::video
