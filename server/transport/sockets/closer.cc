#include "server/transport/sockets/closer.h"

#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <utility>

namespace convlane::sockets {
namespace {

using namespace std::chrono_literals;

constexpr auto kTick = 20ms;
constexpr auto kTimeToHangUp = 1s;  // For a peer that has everything.

// Whether the peer has closed its side, or is gone.
bool DiscardInput(const Socket& socket) {
  constexpr int kReadsInTurn = 64;
  std::array<char, 64 << 10> bytes;  // NOLINT(*-member-init)
  for (int read = 0; read < kReadsInTurn; ++read) {
    const ssize_t size = recv(socket.descriptor(), bytes.data(), bytes.size(), 0);
    if (size <= 0) return size == 0 || errno != EAGAIN;
  }
  return false;
}

}  // namespace

bool Closer::Lingering::IsOver() {
  if (DiscardInput(*socket)) return true;
  const Clock::time_point now = Clock::now();
  const int bytes = socket->UnacknowledgedBytes();
  if (std::exchange(unacknowledged_bytes, bytes) != bytes) last_progress = now;
  return now > delivered_by && now - last_progress > (bytes > 0 ? kLongestSilence : kTimeToHangUp);
}

void Closer::Close(std::shared_ptr<Socket> socket, Clock::time_point delivered_by) {
  shutdown(socket->descriptor(), SHUT_WR);
  const std::scoped_lock lock(mutex_);
  arrived_.push_back({std::move(socket), delivered_by});
  busy_ = true;
  changed_.notify_all();
}

void Closer::WaitForAll() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return !busy_; });
}

void Closer::Run(const std::stop_token& stop) {
  std::list<Lingering> sockets;
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, stop, [&] { return busy_; })) {
    sockets.splice(sockets.end(), arrived_);
    lock.unlock();
    sockets.remove_if([&](Lingering& each) {
      if (!stop.stop_requested() && !each.IsOver()) return false;
      each.socket->ShutDown();
      return true;
    });
    if (!sockets.empty()) std::this_thread::sleep_for(kTick);
    lock.lock();
    busy_ = !sockets.empty() || !arrived_.empty();
    changed_.notify_all();
  }
}

}  // namespace convlane::sockets
