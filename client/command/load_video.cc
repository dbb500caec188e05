#include "client/command/load_video.h"

#include <algorithm>
#include <memory>
#include <numeric>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "client/files/files.h"
#include "client/library/stream.h"
#include "client/video/sender.h"
#include "client/video/source.h"

namespace convlane::command {
namespace {

constexpr size_t kMostBytes = 256 << 20;  // Of a longer video, only the start is played.

// When each packet is shown, in frames from the first.
std::vector<int64_t> DisplayOrder(const std::vector<double>& times) {
  std::vector<int64_t> by_time(times.size());
  std::iota(by_time.begin(), by_time.end(), 0);
  std::ranges::stable_sort(by_time, {}, [&](int64_t packet) { return times[packet]; });
  std::vector<int64_t> order(times.size());
  for (int64_t shown = 0; shown < std::ssize(order); ++shown) order[by_time[shown]] = shown;
  return order;
}

absl::Status NoFrames(const std::filesystem::path& video) {
  return AboutFile(video, absl::InvalidArgumentError("it has no frame that can be decoded"));
}

}  // namespace

absl::StatusOr<std::optional<LoadSubject>> PreparePackets(const ServerOptions& server,
                                                          const LoadOptions& options,
                                                          const client::InferRequest& request,
                                                          const std::filesystem::path& video) {
  ASSIGN_OR_RETURN(const std::unique_ptr<watch::Source> source,
                   watch::Source::Open({.location = video}));
  const watch::VideoInfo& info = source->info();
  if (info.codec.empty()) return std::nullopt;
  std::vector<client::InferRequest> requests;
  std::vector<double> times;
  for (size_t bytes = 0; bytes < kMostBytes;) {
    ASSIGN_OR_RETURN(const std::optional<watch::Unit> unit, source->Read());
    if (!unit) break;
    if (!unit->packet || (requests.empty() && !unit->key)) continue;
    const Tensor packet =
        requests.empty() ? source->WithParameterSets(*unit->packet) : *unit->packet;
    requests.push_back(watch::PacketRequest(request, info, packet, /*first=*/requests.empty()));
    times.push_back(unit->time.value_or(times.empty() ? 0 : times.back()));
    bytes += packet.bytes().size();
  }
  if (requests.empty()) return NoFrames(video);
  requests[0].parameters["low_delay"] = true;  // As a live camera has.
  client::InferRequest first = requests[0];
  first.parameters["time_us"] = int64_t{0};
  RETURN_IF_ERROR(TryOnStream(server.connection, first));

  ASSIGN_OR_RETURN(load::Workload workload, load::Workload::OfModel(requests));
  workload.newest_wins = false;  // The server skips pictures, but it needs every packet.
  workload.video = {.frames_per_second = options.fps,
                    .display_order = DisplayOrder(times),
                    .reorder_depth = info.reorder_depth};
  return LoadSubject{
      options.model.name,
      absl::StrCat(requests.size(), " packets of ", info.codec, " ", info.width, "x", info.height),
      std::move(workload)};
}

absl::StatusOr<std::vector<client::NamedTensor>> ReadFrames(const std::filesystem::path& video) {
  ASSIGN_OR_RETURN(const std::unique_ptr<watch::Source> source,
                   watch::Source::Open({.location = video, .always_decode = true}));
  watch::Converter converter;
  std::vector<client::NamedTensor> frames;
  for (size_t bytes = 0; bytes < kMostBytes;) {
    ASSIGN_OR_RETURN(const std::optional<watch::Unit> unit, source->Read());
    if (!unit) break;
    ASSIGN_OR_RETURN(const Tensor rgb, converter.ToRgb(*unit->frame, source->info().orientation));
    frames.push_back(client::NamedTensor::Frame(rgb));
    bytes += rgb.bytes().size();
  }
  if (frames.empty()) return NoFrames(video);
  return frames;
}

absl::Status TryOnStream(const client::Connection& connection,
                         const client::InferRequest& request) {
  ASSIGN_OR_RETURN(const std::unique_ptr<client::InferStream> stream,
                   client::InferStream::Open(connection));
  RETURN_IF_ERROR(stream->Write("0", request));
  stream->CloseWrites();
  if (!stream->WaitToRead(connection.timeout)) {
    return absl::DeadlineExceededError("the first frame timed out");
  }
  ASSIGN_OR_RETURN(const std::optional<client::StreamReply> reply, stream->Read());
  return reply ? reply->reply.status() : absl::UnavailableError("the server ended the stream");
}

}  // namespace convlane::command
