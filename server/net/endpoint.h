// A connected socket as gRPC reads and writes it.
#pragma once

#include <grpc/event_engine/event_engine.h>

#include <memory>

#include "kernels/backend/memory_pool.h"
#include "server/net/poller.h"

namespace convlane::net {

using grpc_event_engine::experimental::EventEngine;
using grpc_event_engine::experimental::MemoryAllocator;

// Large HTTP/2 frames are received into `frames` while it has room, and all else into memory of
// `allocator`, which counts it against gRPC's quota.
std::unique_ptr<EventEngine::Endpoint> NewEndpoint(std::shared_ptr<Socket> socket,
                                                   std::shared_ptr<MemoryPool> frames,
                                                   MemoryAllocator allocator);

// `name` is getsockname or getpeername.
EventEngine::ResolvedAddress AddressOf(const Socket& socket, decltype(&getsockname) name);

}  // namespace convlane::net
