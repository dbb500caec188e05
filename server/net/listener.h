// Accepts gRPC's connections, on TCP ports and Unix sockets.
#pragma once

#include <grpc/event_engine/event_engine.h>

#include <memory>
#include <stop_token>

#include "server/net/endpoint.h"

namespace convlane::net {

// What EventEngine::CreateListener is given.
struct ListenerOwner {
  EventEngine::Listener::AcceptCallback on_accept;
  absl::AnyInvocable<void(absl::Status)> on_shutdown;
  std::unique_ptr<grpc_event_engine::experimental::MemoryAllocatorFactory> allocators;
};

// `poller` and `timers` outlive it and its connections.
std::unique_ptr<EventEngine::Listener> NewListener(ListenerOwner owner, Poller& poller,
                                                   std::shared_ptr<MemoryPool> frames,
                                                   EventEngine& timers, std::stop_token closing);

}  // namespace convlane::net
