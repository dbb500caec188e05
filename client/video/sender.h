// Sends a source's pictures on one stream, with a bound on how many are unanswered.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <thread>

#include "absl/status/statusor.h"
#include "client/library/stream.h"
#include "client/video/source.h"

namespace convlane::watch {

// What is kept of a unit until its reply.
struct Sent {
  int64_t index = 0;
  std::optional<double> time;
  std::chrono::steady_clock::time_point read_at;
  bool key = false;
  bool hidden = false;           // It is sent only so that others can be decoded.
  int64_t left_out = 0;          // How many units just before it were not sent.
  std::optional<Tensor> pixels;  // If it went as a frame.
};

// Where a file goes on from: its last key frame that was answered, and the answers since.
struct Restart {
  void Note(const Sent& sent);

  int64_t key_index = 0;
  std::set<int64_t> answered;
};

// `request` with one of a video's packets as its input. Only the first needs the codec.
client::InferRequest PacketRequest(client::InferRequest request, const VideoInfo& video,
                                   const Tensor& packet, bool first);

// Has a thread of its own. A file waits for the server. A camera cannot, so it loses what comes
// before the next key frame.
class Sender {
 public:
  struct Options {
    client::InferRequest request;  // Without inputs.
    bool live = false;
    bool keep_packets = false;  // For `NextPacket`.
    Restart restart;
  };

  Sender(Source& source, client::InferStream& stream, Options options);
  ~Sender();  // The source's `abort` must end its wait for a camera.

  std::optional<Sent> Take(const std::string& request_id);
  bool AwaitsReplies() const;
  // Why the stream's sending side was closed, unless a file ended.
  absl::Status failure() const;

  // Waits for the next packet that was sent. Gives nullopt after the last.
  std::optional<Unit> NextPacket();

 private:
  absl::Status SendAll();
  absl::Status Send(Unit unit, int64_t time_us, bool first, int64_t left_out);
  bool FindRoom();

  Source& source_;
  client::InferStream& stream_;
  const Options options_;
  Converter converter_;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::map<std::string, Sent> unanswered_;
  std::deque<Unit> packets_;
  std::optional<absl::Status> ended_;
  std::atomic<bool> stopped_ = false;
  std::jthread thread_;
};

}  // namespace convlane::watch
