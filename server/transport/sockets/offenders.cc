#include "server/transport/sockets/offenders.h"

#include <algorithm>

namespace convlane::sockets {
namespace {

using namespace std::chrono_literals;

constexpr auto kPatience = 3s;
constexpr auto kPatienceForThePool = 10s;  // Without it, others only pay for a copy.
constexpr auto kPatienceWhenFull = 500ms;

// The connections that have stalled for a given time.
struct Stalled {
  int64_t bytes = 0;
  Offender worst{.index = 0, .stalled = true};
};

Stalled FindStalled(std::span<const Holding> holdings, std::chrono::milliseconds patience,
                    int64_t Holding::* kind) {
  Stalled stalled;
  int64_t worst_bytes = 0;
  for (size_t index = 0; index < holdings.size(); ++index) {
    const Holding& holding = holdings[index];
    if (holding.stalled_for < patience) continue;
    const int64_t bytes = std::min(holding.*kind, holding.waiting_bytes);
    stalled.bytes += bytes;
    if (bytes > worst_bytes) {
      worst_bytes = bytes;
      stalled.worst.index = index;
    }
  }
  return stalled;
}

}  // namespace

std::optional<Offender> FindOffender(std::span<const Holding> holdings,
                                     const BufferLimits& limits) {
  const Stalled anywhere = FindStalled(holdings, kPatience, &Holding::waiting_bytes);
  if (anywhere.bytes > limits.stalled_bytes) return anywhere.worst;
  const Stalled in_pool = FindStalled(holdings, kPatienceForThePool, &Holding::pooled_bytes);
  if (in_pool.bytes > limits.pool_bytes / 2) return in_pool.worst;

  int64_t heap_bytes = 0;
  for (const Holding& holding : holdings) heap_bytes += holding.heap_bytes;
  if (heap_bytes <= limits.heap_bytes) return std::nullopt;
  // Many small stalls must not cost a busy client its connection, nor a flood a short stall's.
  const Stalled lately = FindStalled(holdings, kPatienceWhenFull, &Holding::waiting_bytes);
  const auto largest = std::ranges::max_element(holdings, {}, &Holding::waiting_bytes);
  if (lately.bytes > 0 && lately.bytes >= largest->waiting_bytes) return lately.worst;
  return Offender{.index = static_cast<size_t>(largest - holdings.begin()), .stalled = false};
}

}  // namespace convlane::sockets
