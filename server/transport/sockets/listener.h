// Accepts connections, on TCP ports and Unix sockets.
#pragma once

#include <grpc/event_engine/event_engine.h>

#include <memory>

#include "server/transport/sockets/endpoint.h"
#include "server/transport/sockets/network.h"

namespace convlane::sockets {

// What EventEngine::CreateListener is given.
struct ListenerOwner {
  EventEngine::Listener::AcceptCallback on_accept;
  absl::AnyInvocable<void(absl::Status)> on_shutdown;
  std::unique_ptr<grpc_event_engine::experimental::MemoryAllocatorFactory> allocators;  // If any.
};

// `poller` and `timers` outlive it and its connections.
std::unique_ptr<EventEngine::Listener> NewListener(ListenerOwner owner, Poller& poller,
                                                   EventEngine& timers, const Network& network);

}  // namespace convlane::sockets
