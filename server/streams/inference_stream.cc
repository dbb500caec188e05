#include "server/streams/inference_stream.h"

#include <chrono>
#include <cmath>
#include <optional>
#include <utility>

#include "absl/status/status_macros.h"
#include "server/core/refusal_log.h"
#include "server/streams/directions.h"

namespace convlane::streams {
namespace {

using device::Clock;
using metrics::Skip;

// A file's pictures: enough that neither the decoder nor the device idles.
constexpr size_t kDecodedAhead = 2;
constexpr int kRunningAtOnce = 4;
// A network delivers a camera's packets in bursts, which are no overload.
constexpr size_t kLiveBacklog = 4;
constexpr auto kLivePatience = std::chrono::milliseconds(100);

class WorkerJob : public device::Job {
 public:
  explicit WorkerJob(absl::AnyInvocable<absl::Status()> work) : work_(std::move(work)) {}

  absl::StatusOr<device::Stage> Start() override {
    return device::Stage::OnHost(&device::Timing::decode_us,
                                 [this]() -> absl::StatusOr<device::Stage> {
                                   RETURN_IF_ERROR(work_());
                                   return device::Stage::Finished();
                                 });
  }

 private:
  absl::AnyInvocable<absl::Status()> work_;
};

}  // namespace

struct InferenceStream::Item {
  std::shared_ptr<core::Inference> inference;
  Respond respond;
  absl::Status refusal;
  models::Request request;
  Directions directions;
  std::optional<core::Admission::Ticket>
      ticket;  // For the bytes that its inference does not count.

  bool is_damaged = false;
  std::unique_ptr<video::Picture> picture;
  double decode_us = 0;

  uint64_t place = 0;
  int64_t frame_number = 0;
  std::optional<Clock::time_point> waiting_since;
  models::Parameters reply_parameters;
};

InferenceStream::InferenceStream(core::Service& service, std::shared_ptr<const core::Call> call)
    : service_(service), call_(std::move(call)), trackers_(service.admission(), call_->account) {}

InferenceStream::~InferenceStream() = default;

void InferenceStream::Take(std::shared_ptr<core::Inference> inference,
                           absl::StatusOr<models::Request> request, Respond respond) {
  auto item = std::make_unique<Item>();
  item->inference = std::move(inference);
  item->respond = std::move(respond);
  item->refusal = Read(*item, std::move(request));
  Post([this, item = std::move(item)]() mutable { arrived_.push_back(std::move(item)); });
}

void InferenceStream::Finish(const absl::Status& status) {
  Post([this, status] { end_status_ = status; });
}

absl::Status InferenceStream::Read(Item& item, absl::StatusOr<models::Request> request) {
  ASSIGN_OR_RETURN(item.request, std::move(request));
  ASSIGN_OR_RETURN(item.directions, TakeDirections(*item.inference->model(), item.request));
  const Directions& directions = item.directions;
  if (directions.time_us) item.reply_parameters["time_us"] = *directions.time_us;
  if (!directions.packet && !directions.tracks) return absl::OkStatus();
  const absl::Cord& data = directions.packet ? *directions.packet : item.request.inputs[0].data;
  item.ticket.emplace(service_.admission(), call_->account);
  return item.ticket->Reserve(static_cast<int64_t>(data.size()));
}

void InferenceStream::Post(absl::AnyInvocable<void()> step) {
  const std::shared_ptr<InferenceStream> self = shared_from_this();
  strand_.Post([this, step = std::move(step)]() mutable {
    step();
    while (AdvanceWaiting() || AdvanceArrivals()) {
    }
  });
}

void InferenceStream::OnWorker(absl::AnyInvocable<absl::Status()> work,
                               absl::AnyInvocable<void(const absl::Status&, double)> then) {
  auto job = std::make_unique<WorkerJob>(std::move(work));
  device::Work order{.job = job.get(), .call = call_};
  order.done = [self = shared_from_this(), job = std::move(job),
                then = std::move(then)](device::BatchPlace) mutable {
    const double micros = job->timing.decode_us;
    self->service_.metrics().video().AddDecodingTime(micros);
    self->Post(
        [status = job->status, micros, then = std::move(then)]() mutable { then(status, micros); });
  };
  if (call_->cancelled) {
    order.job->status = absl::CancelledError("the client cancelled the call");
    return order.done({});
  }
  core::Devices& devices = service_.devices();
  // The service started this one before it took any call.
  (*devices.ExecutorOf(devices.default_backend().device()))->Submit(std::move(order));
}

bool InferenceStream::AdvanceArrivals() {
  if (is_decoding_) return false;
  if (arrived_.empty()) {
    if (end_status_ && playback_ != nullptr) Decode(nullptr);
    return false;
  }
  Item& next = *arrived_.front();
  if (next.directions.packet) next.refusal.Update(video_failure_);
  const bool needs_decoder = next.directions.packet && next.refusal.ok();
  if (needs_decoder && !next.directions.is_live && waiting_.size() >= kDecodedAhead) return false;

  OwnedItem item = std::move(arrived_.front());
  arrived_.pop_front();
  if (needs_decoder) {
    item->directions.follows_loss |= std::exchange(has_lost_packet_, false);
    in_decoder_[++packets_] = std::move(item);
    Decode(&next);
  } else {
    has_lost_packet_ |= !item->refusal.ok();
    Present(std::move(item));
  }
  return true;
}

void InferenceStream::Decode(Item* packet) {
  if (playback_ == nullptr) {
    playback_ = std::make_unique<Playback>(service_.admission(), call_->account);
  }
  is_decoding_ = true;
  const auto results = std::make_shared<video::Player::Results>();
  OnWorker(
      [this, packet, results, tag = packets_, end_status = end_status_]() -> absl::Status {
        if (packet != nullptr) {
          ASSIGN_OR_RETURN(*results, playback_->Play(packet->directions, tag));
          return absl::OkStatus();
        }
        *results = playback_->Close();
        // If the video was cut off, these may be ahead of B-frames that were never read.
        return *end_status;
      },
      [this, packet, results](const absl::Status& status, double micros) {
        is_decoding_ = false;
        if (packet == nullptr || !status.ok()) playback_ = nullptr;
        if (!status.ok()) return FailVideo(status);
        if (packet != nullptr) {
          packet->decode_us = micros;
          service_.metrics().video().AddPacket();
        }
        OnDecoded(std::move(*results));
      });
}

void InferenceStream::OnDecoded(video::Player::Results results) {
  for (video::Player::Result& result : results) {
    OwnedItem item = std::move(in_decoder_.extract(result.tag).mapped());
    item->refusal = std::move(result.status);
    item->is_damaged = result.is_damaged;
    item->picture = std::move(result.picture);
    if (item->picture != nullptr) {
      TakeEarliestTime(*item, result.tag);
      const video::Picture::Facts facts = item->picture->facts();
      const bool is_sideways = item->directions.quarter_turns % 2 == 1;
      item->reply_parameters["width"] = int64_t{is_sideways ? facts.height : facts.width};
      item->reply_parameters["height"] = int64_t{is_sideways ? facts.width : facts.height};
    }
    Present(std::move(item));
  }
}

// A bare stream's sender knows only the decoding order, and counts time in that. So for max_fps, a
// picture trades times with one that it overtook, if that claims to be earlier.
void InferenceStream::TakeEarliestTime(Item& shown, int64_t tag) {
  std::optional<int64_t>* own = &shown.directions.time_us;
  std::optional<int64_t>* earliest = own;
  for (auto overtaken = in_decoder_.begin(); overtaken != in_decoder_.lower_bound(tag);
       ++overtaken) {
    std::optional<int64_t>& time = overtaken->second->directions.time_us;
    if (time && time < *earliest) earliest = &time;
  }
  std::swap(*own, *earliest);
}

// A new decoder would lack the parameter sets, which many cameras send only once.
void InferenceStream::FailVideo(const absl::Status& status) {
  video_failure_ = status;
  for (auto& [tag, item] : std::exchange(in_decoder_, {})) {
    item->refusal = status;
    Present(std::move(item));
  }
}

void InferenceStream::Present(OwnedItem item) {
  item->place = places_++;
  const Directions& directions = item->directions;
  if (!item->refusal.ok()) return Answer(*item, item->refusal);
  if (directions.packet && item->picture == nullptr) {
    return Omit(*item, item->is_damaged ? Skip::kDamaged : Skip::kNoPicture);
  }
  const bool is_wanted =
      directions.max_fps == 0 || rate_limit_.Admits(*directions.time_us, directions.max_fps);
  item->frame_number = frames_;
  frames_ += is_wanted;
  if (item->is_damaged) return Omit(*item, Skip::kDamaged);
  if (!is_wanted) return Omit(*item, Skip::kRate);
  if (!directions.packet && !directions.tracks) return Infer(std::move(item));
  item->waiting_since = Clock::now();
  waiting_.push_back(std::move(item));
}

bool InferenceStream::AdvanceWaiting() {
  if (waiting_.empty()) return false;
  const Item& next = *waiting_.front();
  const bool is_live = next.directions.is_live;
  const bool is_stale =
      is_live && waiting_.size() > 1 &&
      (waiting_.size() > kLiveBacklog || Clock::now() - *next.waiting_since > kLivePatience);
  // One at a time, so frames reach a tracker in order.
  if (!is_stale && running_ >= (is_live || next.directions.tracks ? 1 : kRunningAtOnce))
    return false;

  OwnedItem item = std::move(waiting_.front());
  waiting_.pop_front();
  if (is_stale) {
    Answer(*item, absl::AbortedError("dropped: a newer frame took this one's place"));
    return true;
  }
  ++running_;
  if (item->directions.packet) {
    ReadPixels(std::move(item));
  } else {
    item->ticket.reset();
    Infer(std::move(item));
  }
  return true;
}

void InferenceStream::ReadPixels(OwnedItem item) {
  const auto read = [&item = *item]() -> absl::Status {
    ASSIGN_OR_RETURN(video::Pixels pixels,
                     std::exchange(item.picture, nullptr)->Read(item.directions.quarter_turns));
    RETURN_IF_ERROR(item.ticket->Reserve(pixels.format.bytes()));
    return PutFrame(std::move(pixels), item.request);
  };
  OnWorker(read, [this, item = std::move(item)](const absl::Status& status, double micros) mutable {
    item->refusal = status;
    item->decode_us += micros;
    Infer(std::move(item));
  });
}

void InferenceStream::Infer(OwnedItem item) {
  Item& own = *item;
  const std::shared_ptr<core::Inference> inference = own.inference;
  if (own.refusal.ok() && own.directions.tracks) {
    own.refusal = trackers_.Attach(*inference->model(), own.frame_number, own.request);
    own.directions.is_live &=
        own.refusal.ok();  // The lack of a tracker must not pass for overload.
  }
  auto done = [self = shared_from_this(),
               item = std::move(item)](absl::StatusOr<core::InferReply> outcome) mutable {
    // The next picture need not wait for this reply's encoding.
    if (item->waiting_since) self->Post([&stream = *self] { --stream.running_; });
    self->Answer(*item, std::move(outcome));
  };
  if (!own.refusal.ok()) return done(own.refusal);
  inference->Run(std::move(own.request), std::move(done));
}

void InferenceStream::Answer(Item& item, absl::StatusOr<core::InferReply> outcome) {
  const absl::Status& status = outcome.status();
  if (item.directions.is_live && item.directions.packet && item.waiting_since &&
      (absl::IsAborted(status) || absl::IsResourceExhausted(status) ||
       absl::IsDeadlineExceeded(status))) {
    // The reply does not say which limit it was.
    core::LogRefusal("a picture", call_->peer, status);
    return Omit(item, Skip::kOverload);
  }
  if (outcome.ok()) {
    models::Parameters& parameters = outcome->parameters;
    parameters.merge(item.reply_parameters);
    if (const auto time = parameters.find("decode_us"); time != parameters.end()) {
      std::get<int64_t>(time->second) += std::llround(item.decode_us);
    }
  }
  item.ticket.reset();
  std::exchange(item.respond, nullptr)(std::move(outcome), item.place);
}

void InferenceStream::Omit(Item& item, Skip reason) {
  service_.metrics().video().AddSkip(reason);
  if (reason == Skip::kDamaged) {
    item.reply_parameters["damaged"] = true;
  } else {
    item.reply_parameters["skipped"] = std::string(NameOf(reason));
  }
  Answer(item, core::InferReply{});
}

}  // namespace convlane::streams
