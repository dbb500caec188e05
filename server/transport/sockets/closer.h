// Closes connections without losing what was written to them.
//
// Once a socket is closed, the kernel answers the peer's next bytes with a reset, and drops what it
// has yet to send. So does a proxy on the way. A client sends such bytes all the time that it
// reads.
#pragma once

#include <chrono>
#include <condition_variable>
#include <list>
#include <memory>
#include <mutex>
#include <thread>

#include "server/transport/sockets/poller.h"

namespace convlane::sockets {

// A peer that takes no data for this long is gone. gRPC's own sockets have the same limit.
inline constexpr std::chrono::milliseconds kLongestSilence(20'000);
// The slowest link that is waited for, in either direction: 128 kbit/s.
inline constexpr std::chrono::microseconds kSlowestByte(64);

// Thread-safe.
class Closer {
 public:
  using Clock = std::chrono::steady_clock;

  // Ends the writing, and keeps the socket until the peer closes its side too. A peer that does not
  // has until `delivered_by`, and longer while it is still taking data.
  void Close(std::shared_ptr<Socket> socket, Clock::time_point delivered_by);
  void WaitForAll();

 private:
  struct Lingering {
    std::shared_ptr<Socket> socket;
    Clock::time_point delivered_by;
    Clock::time_point last_progress = Clock::now();
    int unacknowledged_bytes = 0;

    bool IsOver();
  };

  void Run(const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::list<Lingering> arrived_;
  bool busy_ = false;
  std::jthread thread_{[this](const std::stop_token& stop) { Run(stop); }};
};

}  // namespace convlane::sockets
