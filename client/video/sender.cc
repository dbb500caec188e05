#include "client/video/sender.h"

#include <cmath>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "media/video/rate_limit.h"

namespace convlane::watch {
namespace {

// Packets are small, and a decoder holds some of them back. Frames are large.
constexpr size_t kMostPackets = 128;
constexpr size_t kMostFrames = 4;

}  // namespace

void Restart::Note(const Sent& sent) {
  answered.insert(sent.index);
  if (!sent.key) return;
  key_index = sent.index;
  answered.erase(answered.begin(), answered.find(key_index));
}

client::InferRequest PacketRequest(client::InferRequest request, const VideoInfo& video,
                                   const Tensor& packet, bool first) {
  request.inputs = {client::NamedTensor::Of("packet", packet)};
  if (first) request.parameters["codec"] = video.codec;
  if (const int64_t rotation = video.orientation.rotation; rotation != 0) {
    request.parameters.emplace("rotation", rotation);
  }
  return request;
}

Sender::Sender(Source& source, client::InferStream& stream, Options options)
    : source_(source), stream_(stream), options_(std::move(options)), thread_([this] {
        const absl::Status status = SendAll();
        {
          const std::scoped_lock lock(mutex_);
          ended_ = status;
        }
        changed_.notify_all();
        stream_.CloseWrites();
      }) {}

Sender::~Sender() {
  {
    const std::scoped_lock lock(mutex_);
    stopped_ = true;
  }
  changed_.notify_all();
}

absl::Status Sender::SendAll() {
  const bool frames = source_.info().codec.empty();
  const double period = 1 / source_.info().frames_per_second;
  const auto& parameters = options_.request.parameters;
  const auto limit = parameters.find("max_fps");
  // The server applies it to packets. Frames that it would skip are better not sent.
  const double* max_fps =
      frames && limit != parameters.end() ? std::get_if<double>(&limit->second) : nullptr;
  bool started = false;
  bool needs_key = options_.live;
  int64_t left_out = 0;
  double time = -period;
  video::RateLimit rate_limit;
  while (!stopped_) {
    ASSIGN_OR_RETURN(std::optional<Unit> unit, source_.Read());
    if (!unit) break;
    time = unit->time.value_or(time + period);
    if (unit->index < options_.restart.key_index) continue;
    bool wanted = !unit->corrupt && (unit->key || !needs_key);
    const int64_t time_us = std::llround(time * 1e6);
    if (wanted && max_fps != nullptr) wanted = rate_limit.Admits(time_us, *max_fps);
    if (wanted) needs_key = !FindRoom();
    if (!wanted || needs_key) {
      if (started || !options_.live) ++left_out;
      continue;
    }
    RETURN_IF_ERROR(
        Send(*std::move(unit), time_us, !std::exchange(started, true), std::exchange(left_out, 0)));
  }
  return absl::OkStatus();
}

bool Sender::FindRoom() {
  const size_t most = source_.info().codec.empty() ? kMostFrames : kMostPackets;
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return unanswered_.size() < most || options_.live || stopped_; });
  return unanswered_.size() < most;
}

absl::Status Sender::Send(Unit unit, int64_t time_us, bool first, int64_t left_out) {
  Sent sent{.index = unit.index,
            .time = unit.time,
            .read_at = std::chrono::steady_clock::now(),
            .key = unit.key,
            .hidden = unit.hidden || options_.restart.answered.contains(unit.index),
            .left_out = left_out};
  client::InferRequest request = options_.request;
  if (unit.frame) {
    ASSIGN_OR_RETURN(sent.pixels, converter_.ToRgb(*unit.frame, source_.info().orientation));
    request.inputs = {client::NamedTensor::Frame(*sent.pixels)};
    request.parameters.erase("max_fps");
  } else {
    if (first) unit.packet = source_.WithParameterSets(*unit.packet);
    request = PacketRequest(std::move(request), source_.info(), *unit.packet, first);
    if (left_out > 0) request.parameters["lost"] = true;
    if (options_.live) request.parameters["newest_wins"] = true;
  }
  request.parameters["time_us"] = time_us;
  const std::string id = absl::StrCat(unit.index);
  {
    const std::scoped_lock lock(mutex_);
    unanswered_.emplace(id, std::move(sent));
    if (options_.keep_packets && !unit.frame) packets_.push_back(std::move(unit));
  }
  changed_.notify_all();
  return stream_.Write(id, request);
}

std::optional<Sent> Sender::Take(const std::string& request_id) {
  const std::scoped_lock lock(mutex_);
  changed_.notify_all();
  auto found = unanswered_.extract(request_id);
  return found ? std::optional(std::move(found.mapped())) : std::nullopt;
}

bool Sender::AwaitsReplies() const {
  const std::scoped_lock lock(mutex_);
  return !unanswered_.empty();
}

absl::Status Sender::failure() const {
  const std::scoped_lock lock(mutex_);
  return ended_.value_or(absl::UnavailableError("the server ended the stream"));
}

std::optional<Unit> Sender::NextPacket() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return !packets_.empty() || ended_; });
  std::optional<Unit> unit;
  if (!packets_.empty()) {
    unit.emplace(std::move(packets_.front()));
    packets_.pop_front();
  }
  return unit;
}

}  // namespace convlane::watch
