// Tells ThreadSanitizer of the order that gRPC's library keeps, whose own locks it cannot see.
// In any other build these do nothing.
#pragma once

#ifdef CONVLANE_TSAN
#include <sanitizer/tsan_interface.h>
#endif

#include <utility>

#include "server/transport/sockets/poller.h"

namespace convlane::sockets {

#ifdef CONVLANE_TSAN

inline char grpc_order = 0;

// What a thread did before the first comes before what any does after the second.
inline void HandToGrpc() { __tsan_release(&grpc_order); }
inline void TakeFromGrpc() { __tsan_acquire(&grpc_order); }

// For a task that gRPC will run.
inline Task Ordered(Task task) {
  Task ordered = [task = std::move(task)]() mutable {
    TakeFromGrpc();
    task();
    task = nullptr;
    HandToGrpc();
  };
  HandToGrpc();
  return ordered;
}

#else

inline void HandToGrpc() {}
inline void TakeFromGrpc() {}
inline Task Ordered(Task task) { return task; }

#endif

}  // namespace convlane::sockets
