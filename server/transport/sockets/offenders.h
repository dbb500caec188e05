// Which connection is at fault when the buffers of arriving requests run short.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

namespace convlane::sockets {

struct BufferLimits {
  int64_t heap_bytes = 0;     // Of all connections.
  int64_t stalled_bytes = 0;  // Of those that have stalled.
  int64_t pool_bytes = 0;     // The pool's size. Those that have stalled may keep half.
};

// What one connection holds.
struct Holding {
  int64_t heap_bytes = 0;
  int64_t pooled_bytes = 0;
  int64_t waiting_bytes = 0;  // Of both, those that are not in admitted requests.
  // For how long the client has neither finished its requests nor read its replies.
  std::chrono::milliseconds stalled_for{0};
};

struct Offender {
  size_t index;
  bool stalled;  // Otherwise it just holds the most.
};

// None while the limits are kept, however much one connection holds.
std::optional<Offender> FindOffender(std::span<const Holding> holdings, const BufferLimits& limits);

}  // namespace convlane::sockets
