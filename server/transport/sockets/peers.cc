#include "server/transport/sockets/peers.h"

#include <poll.h>
#include <sys/ioctl.h>

#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"

namespace convlane::sockets {
namespace {

// A peer gets up to this many times what it leaves free: three quarters of the pool when alone.
constexpr int64_t kPoolShare = 3;

}  // namespace

Peer::Peer(std::shared_ptr<Peers> all, uint64_t id, std::string name, std::weak_ptr<Socket> socket,
           std::shared_ptr<TlsSession> tls, std::optional<uid_t> local_user)
    : all_(std::move(all)),
      id_(id),
      name_(std::move(name)),
      socket_(std::move(socket)),
      tls_(std::move(tls)),
      local_user_(local_user) {}

Peer::~Peer() {
  const std::scoped_lock lock(all_->mutex_);
  all_->peers_.erase(id_);
}

std::shared_ptr<std::byte> Peer::TakeFromHeap(int64_t bytes) {
  heap_bytes_ += bytes;
  all_->CountHeap(bytes);
  return {static_cast<std::byte*>(operator new(bytes)),
          [self = shared_from_this(), bytes](std::byte* piece) {
            operator delete(piece);
            self->heap_bytes_ -= bytes;
            self->all_->heap_bytes_ -= bytes;
          }};
}

std::shared_ptr<std::byte> Peer::TakeFromPool(int64_t bytes) {
  const int64_t left_free = all_->pool_bytes_ - all_->pooled_bytes_ - bytes;
  if (pooled_bytes_ + bytes > kPoolShare * left_free) return nullptr;
  std::shared_ptr<std::byte> piece = all_->pool_->Take(bytes);
  if (piece == nullptr) return nullptr;
  pooled_bytes_ += bytes;
  all_->pooled_bytes_ += bytes;
  std::byte* data = piece.get();
  return {data, [self = shared_from_this(), piece = std::move(piece), bytes](std::byte* /*data*/) {
            self->pooled_bytes_ -= bytes;
            self->all_->pooled_bytes_ -= bytes;
          }};
}

bool Peer::has_unread_bytes() const {
  const std::shared_ptr<Socket> socket = socket_.lock();
  int bytes = 0;
  return socket != nullptr && ioctl(socket->descriptor(), FIONREAD, &bytes) == 0 && bytes > 0;
}

bool Peer::has_undelivered_bytes() const {
  const std::shared_ptr<Socket> socket = socket_.lock();
  return socket != nullptr && socket->UnacknowledgedBytes() > 0;
}

bool Peer::has_hung_up() const {
  const std::shared_ptr<Socket> socket = socket_.lock();
  if (socket == nullptr) return true;
  pollfd question{.fd = socket->descriptor(), .events = POLLRDHUP};
  return poll(&question, 1, 0) > 0;
}

void Peer::CutOff() {
  MarkClosed();
  if (const std::shared_ptr<Socket> socket = socket_.lock()) socket->ShutDown();
}

Peers::Peers(std::shared_ptr<MemoryPool> pool, int64_t pool_bytes)
    : pool_(std::move(pool)), pool_bytes_(pool_bytes) {}

std::shared_ptr<Peer> Peers::Add(std::string name, std::weak_ptr<Socket> socket,
                                 std::shared_ptr<TlsSession> tls, std::optional<uid_t> local_user) {
  const std::scoped_lock lock(mutex_);
  auto peer = std::make_shared<Peer>(shared_from_this(), ++last_id_, std::move(name),
                                     std::move(socket), std::move(tls), local_user);
  peers_[last_id_] = peer;
  return peer;
}

std::shared_ptr<Peer> Peers::Find(std::string_view grpc_peer) const {
  uint64_t id = 0;
  if (!absl::SimpleAtoi(absl::StripPrefix(grpc_peer, "unix:"), &id)) return nullptr;
  const std::scoped_lock lock(mutex_);
  const auto found = peers_.find(id);
  return found != peers_.end() ? found->second.lock() : nullptr;
}

std::vector<std::shared_ptr<Peer>> Peers::Open() const {
  std::vector<std::shared_ptr<Peer>> peers;
  std::unique_lock lock(mutex_);
  peers.reserve(peers_.size());
  for (const auto& [id, peer] : peers_) peers.push_back(peer.lock());
  lock.unlock();  // Dropping a peer takes it.
  std::erase_if(peers, [](const auto& peer) { return peer == nullptr || !peer->is_open(); });
  return peers;
}

void Peers::WhenHeapExceeds(int64_t bytes, std::function<void()> relieve) {
  const std::scoped_lock lock(relief_mutex_);
  heap_limit_bytes_ = bytes;
  relieve_ = std::move(relieve);
}

void Peers::CountHeap(int64_t bytes) {
  if (heap_bytes_.fetch_add(bytes) + bytes <= heap_limit_bytes_) return;
  const std::unique_lock lock(relief_mutex_, std::try_to_lock);
  if (lock && relieve_) relieve_();
}

}  // namespace convlane::sockets
