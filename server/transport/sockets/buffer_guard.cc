#include "server/transport/sockets/buffer_guard.h"

#include <algorithm>
#include <utility>

#include "absl/log/log.h"
#include "kernels/backend/periodic.h"

namespace convlane::sockets {
namespace {

// Stalls are counted in these, so that a server that was itself held up blames nobody for it.
constexpr std::chrono::milliseconds kTick(250);
// An idle stream keeps the buffer that its headers came in.
constexpr int64_t kLeastStalledBytes = 64 << 10;
// Progress is moving this part of what waits, so that a trickle is none.
constexpr int64_t kProgressDivisor = 64;

}  // namespace

int64_t BufferGuard::Suspect::waiting_bytes() const {
  return std::max<int64_t>(0, buffers.heap_bytes + buffers.pooled_bytes - admitted.bytes);
}

bool BufferGuard::Suspect::MadeProgress(const Progress& since) const {
  // With a request in the server, it is the client that waits.
  if (waiting_bytes() < kLeastStalledBytes || admitted.requests > 0) return true;
  const int64_t enough = waiting_bytes() / kProgressDivisor;
  if (admitted.unsent_bytes > 0) return peer->sent_bytes() - since.sent_bytes >= enough;
  return peer->received_bytes() - since.received_bytes >= enough || peer->has_unread_bytes();
}

BufferGuard::BufferGuard(core::Service& service, Peers& peers, const BufferLimits& limits)
    : service_(service), peers_(peers), limits_(limits) {
  peers_.WhenHeapExceeds(limits_.heap_bytes, [this] {
    const std::scoped_lock lock(mutex_);
    CutOffOffenders(FindSuspects());
  });
  thread_ = RunEvery(kTick, [this] {
    const std::scoped_lock lock(mutex_);
    const std::vector<Suspect> suspects = FindSuspects();
    NoteProgress(suspects);
    CutOffOffenders(suspects);
    const BufferUse all = peers_.buffers();
    service_.metrics().connections().SetBuffered(all.heap_bytes, all.pooled_bytes);
  });
}

BufferGuard::~BufferGuard() { peers_.WhenHeapExceeds(INT64_MAX, nullptr); }

std::vector<BufferGuard::Suspect> BufferGuard::FindSuspects() const {
  std::vector<Suspect> suspects;
  for (const std::shared_ptr<Peer>& peer : peers_.Open()) {
    const BufferUse buffers = peer->buffers();
    if (buffers.heap_bytes + buffers.pooled_bytes == 0) continue;
    suspects.push_back(
        {peer, buffers, service_.admission().UsageOf(*service_.AccountOf(peer->id()))});
  }
  return suspects;
}

void BufferGuard::NoteProgress(const std::vector<Suspect>& suspects) {
  const std::unordered_map<uint64_t, Progress> before = std::exchange(progress_, {});
  for (const Suspect& suspect : suspects) {
    const Peer& peer = *suspect.peer;
    Progress& progress = progress_[peer.id()];
    const auto last = before.find(peer.id());
    if (last == before.end() || suspect.MadeProgress(last->second)) {
      progress = {peer.received_bytes(), peer.sent_bytes()};
    } else {
      progress = last->second;
      progress.stalled_for += kTick;
    }
  }
}

void BufferGuard::CutOffOffenders(const std::vector<Suspect>& suspects) {
  std::vector<Holding> holdings;
  holdings.reserve(suspects.size());
  for (const Suspect& each : suspects) {
    holdings.push_back({each.buffers.heap_bytes, each.buffers.pooled_bytes, each.waiting_bytes(),
                        progress_[each.peer->id()].stalled_for});
  }
  while (const std::optional<Offender> offender = FindOffender(holdings, limits_)) {
    const Suspect& suspect = suspects[offender->index];
    holdings[offender->index] = {};
    const bool unread = suspect.admitted.unsent_bytes > 0;
    const auto [reason, words] =
        !offender->stalled ? std::pair{metrics::CutOff::kFull,
                                       "which is the most of any, and the buffers are full"}
        : unread           ? std::pair{metrics::CutOff::kUnread, "and does not read its replies"}
                           : std::pair{metrics::CutOff::kStalled, "and has stopped sending them"};
    LOG(WARNING) << "cut off " << suspect.peer->name() << ": it holds " << suspect.waiting_bytes()
                 << " bytes of requests that are not yet admitted, " << words;
    service_.metrics().connections().CountCutOff(reason);
    suspect.peer->CutOff();
  }
}

}  // namespace convlane::sockets
