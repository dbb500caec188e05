// Our sockets, for a transport other than gRPC.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "server/transport/sockets/network.h"

namespace grpc_event_engine::experimental {
class EventEngine;
}

namespace convlane::sockets {

// A connection whose TLS handshake, if any, is done. One read or one write may be under way, and
// its callback must keep the stream alive. What was written is still delivered after the stream is
// gone.
class ByteStream {
 public:
  using Pieces = std::vector<absl::Cord>;  // Each is flat, and counts against the peer while held.

  virtual ~ByteStream() = default;

  virtual Peer& peer() const = 0;
  // A large `expected_bytes` is received into pinned memory.
  virtual void Read(int64_t expected_bytes,
                    absl::AnyInvocable<void(absl::StatusOr<Pieces>)> done) = 0;
  // May call `done` before it returns.
  virtual void Write(const absl::Cord& bytes, absl::AnyInvocable<void(absl::Status)> done) = 0;
  // Runs a task soon, but not from within this call.
  virtual void Defer(Task task) = 0;
};

// Accepts connections until it goes, or its network is closing.
class Port {
 public:
  using Accept = absl::AnyInvocable<void(std::unique_ptr<ByteStream>)>;

  // A name stands for all of its addresses, and port 0 picks a free one.
  static absl::StatusOr<std::unique_ptr<Port>> Open(
      const std::string& host, int port, Poller& poller,
      grpc_event_engine::experimental::EventEngine& engine, const Network& network, Accept accept);
  virtual ~Port() = default;

  virtual int number() const = 0;
};

}  // namespace convlane::sockets
