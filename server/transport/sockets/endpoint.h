// A connected socket as gRPC reads and writes it.
#pragma once

#include <grpc/event_engine/event_engine.h>

#include <memory>

#include "server/transport/sockets/closer.h"
#include "server/transport/sockets/peers.h"
#include "server/transport/sockets/poller.h"

namespace convlane::sockets {

using grpc_event_engine::experimental::EventEngine;

// Large HTTP/2 frames are received into the pool while `peer` has room there, and all else into the
// heap. Its TLS handshake, if any, is done.
std::unique_ptr<EventEngine::Endpoint> NewEndpoint(std::shared_ptr<Socket> socket,
                                                   std::shared_ptr<Peer> peer,
                                                   std::shared_ptr<Closer> closer);

EventEngine::ResolvedAddress LocalAddressOf(const Socket& socket);

}  // namespace convlane::sockets
