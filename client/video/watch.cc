#include "client/video/watch.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <random>
#include <thread>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "client/library/client.h"
#include "client/library/stream.h"
#include "client/video/replay.h"
#include "client/video/sender.h"
#include "client/video/url.h"

namespace convlane::watch {
namespace {

constexpr double kFirstDelaySeconds = 0.25;
constexpr double kLongestDelaySeconds = 5;
constexpr absl::Duration kStopCheckInterval = absl::Milliseconds(50);

double SteadySeconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// Asking again would get the same answer.
bool IsFinal(const absl::Status& status) {
  return absl::IsInvalidArgument(status) || absl::IsFailedPrecondition(status) ||
         absl::IsPermissionDenied(status) || absl::IsUnauthenticated(status) ||
         absl::IsUnimplemented(status);
}

class Watcher {
 public:
  explicit Watcher(const Options& options) : options_(options) {}

  absl::Status Run() {
    double delay = kFirstDelaySeconds;
    std::string reported;
    std::minstd_rand random(std::random_device{}());
    for (;;) {
      const double before = last_picture_;
      absl::Status status = Stream();
      RETURN_IF_ERROR(callback_failure_);
      if (status.ok() || options_.stopped()) return absl::OkStatus();
      if (last_picture_ != before) {
        delay = kFirstDelaySeconds;
        reported.clear();
      }
      // What has never worked is more likely a mistake than an outage.
      if (timeline_.empty() || IsFinal(status) || (!live_ && IsOverdue(last_picture_))) {
        return status;
      }
      if (const std::string cause = CauseOf(status); std::exchange(reported, cause) != cause) {
        options_.on_outage(absl::StrCat(status.message(), "; trying again"));
      }
      const double until =
          SteadySeconds() + std::uniform_real_distribution(delay / 2, delay)(random);
      while (SteadySeconds() < until && !options_.stopped()) {
        std::this_thread::sleep_for(absl::ToChronoNanoseconds(kStopCheckInterval));
      }
      delay = std::min(2 * delay, kLongestDelaySeconds);
    }
  }

 private:
  // gRPC words one outage in many ways, as it tries each of the server's addresses in turn.
  std::string CauseOf(const absl::Status& status) const {
    const bool is_the_cameras = status.message().starts_with(WithoutSecrets(options_.location));
    return is_the_cameras ? status.ToString() : absl::StatusCodeToString(status.code());
  }

  bool IsOverdue(double since) const {
    return absl::Seconds(SteadySeconds() - since) > options_.connection.timeout;
  }

  // Each attempt has new connections: one that has failed waits up to two minutes to try again.
  absl::Status Stream() {
    if (!timeline_.empty()) {  // Before the camera is troubled.
      client::Connection brief = options_.connection;
      brief.timeout = std::min(brief.timeout, absl::Seconds(kLongestDelaySeconds));
      const client::InferRequest& request = options_.request;
      RETURN_IF_ERROR(client::Client(brief).DescribeModel(request.model, request.version).status());
    }
    std::atomic<bool> over = false;
    ASSIGN_OR_RETURN(
        const std::unique_ptr<Source> source,
        Source::Open({.location = options_.location, .trust = options_.trust, .abort = [&] {
                        return over || options_.stopped();
                      }}));
    timeline_.StartStream(live_, source->info().frames_per_second);
    std::optional<Decoder> decoder;
    if (options_.wants_pixels && !source->info().codec.empty()) {
      ASSIGN_OR_RETURN(decoder, source->MakeDecoder());
    }
    ASSIGN_OR_RETURN(const std::unique_ptr<client::InferStream> stream,
                     client::InferStream::Open(options_.connection));
    Sender sender(*source, *stream, {options_.request, live_, decoder.has_value(), restart_});
    const absl::Cleanup end_the_wait = [&] { over = true; };
    std::optional<Replay> replay;
    if (decoder) replay.emplace(*std::move(decoder), sender);

    for (double since = SteadySeconds(); !options_.stopped();) {
      if (!sender.AwaitsReplies()) since = SteadySeconds();
      if (!stream->WaitToRead(kStopCheckInterval)) {
        if (IsOverdue(since))
          return absl::DeadlineExceededError("the server has stopped answering");
        continue;
      }
      ASSIGN_OR_RETURN(const std::optional<client::StreamReply> reply, stream->Read());
      if (!reply) return sender.failure();
      RETURN_IF_ERROR(reply->reply.status());
      if (std::optional<Sent> sent = sender.Take(reply->id)) {
        RETURN_IF_ERROR(Handle(*sent, *reply->reply, source->info(), replay));
      }
      since = SteadySeconds();
    }
    return absl::OkStatus();
  }

  absl::Status Handle(const Sent& sent, const client::InferReply& reply, const VideoInfo& video,
                      std::optional<Replay>& replay) {
    Picture picture;
    if (const auto found = reply.parameters.find("skipped"); found != reply.parameters.end()) {
      if (const auto* why = std::get_if<std::string>(&found->second)) picture.skipped = *why;
    }
    picture.damaged = reply.parameters.contains("damaged");
    const Frame frame = replay ? replay->Take(sent.index) : nullptr;
    if (sent.hidden || picture.skipped == "no_picture") return absl::OkStatus();

    last_picture_ = SteadySeconds();
    static_cast<Timeline::Place&>(picture) = timeline_.Add(sent, picture.damaged);
    if (!live_) restart_.Note(sent);
    if (picture.skipped.empty() && !picture.damaged) {
      ASSIGN_OR_RETURN(picture.answers, client::ReadAnswers(reply));
      timeline_.Renumber(*picture.answers);
      picture.pixels = sent.pixels;
      if (frame) {
        ASSIGN_OR_RETURN(picture.pixels, converter_.ToRgb(*frame, video.orientation));
      }
    }
    return callback_failure_ = options_.on_picture(picture, video);
  }

  const Options& options_;
  const bool live_ = IsUrl(options_.location);
  Timeline timeline_;
  Restart restart_;
  Converter converter_;
  double last_picture_ = 0;  // On the steady clock.
  absl::Status callback_failure_;
};

}  // namespace

absl::Status Watch(const Options& options) { return Watcher(options).Run(); }

}  // namespace convlane::watch
