// Bounds the bytes that have been received but not admitted, by cutting off whoever is at fault.
//
// HTTP/2 lets each stream send megabytes that nobody asked for, and a message is kept until it is
// whole. Admission sees neither.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <mutex>
#include <thread>
#include <unordered_map>
#include <vector>

#include "server/core/service.h"
#include "server/transport/sockets/offenders.h"
#include "server/transport/sockets/peers.h"

namespace convlane::sockets {

// It works from a thread of its own, and from whichever finds the buffers full.
class BufferGuard {
 public:
  BufferGuard(core::Service& service, Peers& peers, const BufferLimits& limits);
  ~BufferGuard();

 private:
  // A connection's counts when it last made progress.
  struct Progress {
    int64_t received_bytes = 0;
    int64_t sent_bytes = 0;
    std::chrono::milliseconds stalled_for{0};
  };

  struct Suspect {
    std::shared_ptr<Peer> peer;
    BufferUse buffers;
    core::Admission::Usage admitted;

    int64_t waiting_bytes() const;
    bool MadeProgress(const Progress& since) const;
  };

  // With the mutex held, these three.
  std::vector<Suspect> FindSuspects() const;
  void NoteProgress(const std::vector<Suspect>& suspects);
  void CutOffOffenders(const std::vector<Suspect>& suspects);

  core::Service& service_;
  Peers& peers_;
  const BufferLimits limits_;
  std::mutex mutex_;
  std::unordered_map<uint64_t, Progress> progress_;
  std::jthread thread_;
};

}  // namespace convlane::sockets
