// The requests of one stream, with what they share: a video decoder and trackers.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "media/video/rate_limit.h"
#include "server/core/inference.h"
#include "server/metrics/video.h"
#include "server/streams/playback.h"
#include "server/streams/strand.h"
#include "server/streams/trackers.h"

namespace convlane::streams {

// Thread-safe, and never waits. It is owned through a shared_ptr, and lasts until it has answered.
//
//   arrived_ -> a worker decodes -> in_decoder_ -> waiting_ -> a worker reads pixels -> the model
//
// A frame passes the decoder by, and waits only if it is tracked.
class InferenceStream : public std::enable_shared_from_this<InferenceStream> {
 public:
  // `place` counts the stream's replies from 0, in the order in which they are to be sent. That is
  // the requests' order, except that video's pictures come in display order.
  using Respond = absl::AnyInvocable<void(absl::StatusOr<core::InferReply>, uint64_t place)>;

  InferenceStream(core::Service& service, std::shared_ptr<const core::Call> call);
  ~InferenceStream();

  // Takes the next request, or the reason why it could not be read. `inference` has found its model
  // unless there is such a reason. `respond` is called once, on any thread.
  void Take(std::shared_ptr<core::Inference> inference, absl::StatusOr<models::Request> request,
            Respond respond);
  // Answers the packets that the decoder holds, and closes it. Until then, the stream cannot go. If
  // `status` is an error, the video was cut off, and that is their answer. No Take may follow.
  void Finish(const absl::Status& status);

 private:
  struct Item;
  using OwnedItem = std::unique_ptr<Item>;

  absl::Status Read(Item& item, absl::StatusOr<models::Request> request);
  // Runs `step` on the strand, and then whatever that allows.
  void Post(absl::AnyInvocable<void()> step);
  // Runs `work` on one of the executor's workers, and then posts `then`.
  void OnWorker(absl::AnyInvocable<absl::Status()> work,
                absl::AnyInvocable<void(const absl::Status&, double micros)> then);

  // All below are the strand's.
  bool AdvanceArrivals();
  void Decode(Item* packet);  // Null closes the decoder.
  void OnDecoded(video::Player::Results results);
  void TakeEarliestTime(Item& shown, int64_t tag);
  void FailVideo(const absl::Status& status);
  void Present(OwnedItem item);  // Gives it its place among the replies.
  bool AdvanceWaiting();
  void ReadPixels(OwnedItem item);
  void Infer(OwnedItem item);
  void Answer(Item& item, absl::StatusOr<core::InferReply> outcome);  // On any thread.
  void Omit(Item& item, metrics::Skip reason);                        // Likewise.

  core::Service& service_;
  const std::shared_ptr<const core::Call> call_;
  Strand strand_;

  std::deque<OwnedItem> arrived_;
  std::map<int64_t, OwnedItem> in_decoder_;  // By tag.
  std::deque<OwnedItem> waiting_;
  int running_ = 0;  // Of those that waited.

  std::unique_ptr<Playback> playback_;  // A worker's, while is_decoding_.
  bool is_decoding_ = false;
  bool has_lost_packet_ = false;
  absl::Status video_failure_;  // It refuses all later packets.
  std::optional<absl::Status> end_status_;

  video::RateLimit rate_limit_;
  Trackers trackers_;
  int64_t packets_ = 0;
  int64_t frames_ = 0;  // Those that max_fps let through.
  uint64_t places_ = 0;
};

}  // namespace convlane::streams
