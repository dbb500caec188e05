// gRPC's sockets, for a server of camera frames.
//
// gRPC's own receive a frame in some twenty pieces of the heap, and hand each call from thread to
// thread. These receive it where the GPU can read it, and the thread that read it starts the call.
#pragma once

#include <memory>
#include <string>

#include "server/transport/sockets/network.h"
#include "server/transport/sockets/port.h"

namespace convlane::sockets {

// Lives until the process ends.
class Sockets {
 public:
  virtual ~Sockets() = default;

  virtual const Network& network() const = 0;
  // For HTTP/1. Its connections share the threads, the buffers and the certificates of gRPC's.
  virtual absl::StatusOr<std::unique_ptr<Port>> OpenPort(const std::string& host, int port,
                                                         Port::Accept accept) = 0;
};

// For every gRPC server that this process then starts, and for good. Called once, before gRPC is
// used.
Sockets& TakeOverSockets(Network network);

}  // namespace convlane::sockets
