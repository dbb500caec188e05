// Who is connected, and the memory that each one's bytes were received into.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "kernels/backend/memory_pool.h"
#include "server/transport/sockets/poller.h"
#include "server/transport/sockets/tls.h"

namespace convlane::sockets {

class Peers;

struct BufferUse {
  int64_t heap_bytes = 0;
  int64_t pooled_bytes = 0;
};

// One connection. Thread-safe. It lasts while any of its buffers does.
class Peer : public std::enable_shared_from_this<Peer> {
 public:
  Peer(std::shared_ptr<Peers> all, uint64_t id, std::string name, std::weak_ptr<Socket> socket,
       std::shared_ptr<TlsSession> tls, std::optional<uid_t> local_user);
  ~Peer();

  uint64_t id() const { return id_; }
  const std::string& name() const { return name_; }
  TlsSession* tls() const { return tls_.get(); }  // Null without TLS.
  std::optional<uid_t> local_user() const { return local_user_; }

  // Each counts against this peer until it is released.
  std::shared_ptr<std::byte> TakeFromHeap(int64_t bytes);
  std::shared_ptr<std::byte> TakeFromPool(int64_t bytes);  // Null past its share.
  BufferUse buffers() const { return {heap_bytes_, pooled_bytes_}; }

  void CountReceived(int64_t bytes) { received_bytes_ += bytes; }
  void CountSent(int64_t bytes) { sent_bytes_ += bytes; }
  int64_t received_bytes() const { return received_bytes_; }
  int64_t sent_bytes() const { return sent_bytes_; }
  // These three ask the kernel.
  bool has_unread_bytes() const;
  bool has_undelivered_bytes() const;
  bool has_hung_up() const;

  bool is_open() const { return open_; }
  bool MarkClosed() { return open_.exchange(false); }  // Whether it was open.
  // Fails its reads and writes, upon which gRPC ends its calls and releases its buffers.
  void CutOff();

 private:
  const std::shared_ptr<Peers> all_;
  const uint64_t id_;
  const std::string name_;
  const std::weak_ptr<Socket> socket_;
  const std::shared_ptr<TlsSession> tls_;
  const std::optional<uid_t> local_user_;
  std::atomic<bool> open_ = true;
  std::atomic<int64_t> heap_bytes_ = 0;
  std::atomic<int64_t> pooled_bytes_ = 0;
  std::atomic<int64_t> received_bytes_ = 0;
  std::atomic<int64_t> sent_bytes_ = 0;
};

// Thread-safe, and owned by a shared_ptr.
class Peers : public std::enable_shared_from_this<Peers> {
 public:
  Peers(std::shared_ptr<MemoryPool> pool, int64_t pool_bytes);

  std::shared_ptr<Peer> Add(std::string name, std::weak_ptr<Socket> socket,
                            std::shared_ptr<TlsSession> tls, std::optional<uid_t> local_user = {});
  // By what gRPC calls it: "unix:ID", whatever the socket. Null if it has gone.
  std::shared_ptr<Peer> Find(std::string_view grpc_peer) const;
  std::vector<std::shared_ptr<Peer>> Open() const;

  BufferUse buffers() const { return {heap_bytes_, pooled_bytes_}; }
  // While the heap holds more than `bytes`, whoever takes from it calls `relieve`, one at a time.
  void WhenHeapExceeds(int64_t bytes, std::function<void()> relieve);

 private:
  friend class Peer;

  void CountHeap(int64_t bytes);

  const std::shared_ptr<MemoryPool> pool_;
  const int64_t pool_bytes_;
  std::atomic<int64_t> heap_bytes_ = 0;
  std::atomic<int64_t> pooled_bytes_ = 0;

  mutable std::mutex mutex_;
  uint64_t last_id_ = 0;
  std::unordered_map<uint64_t, std::weak_ptr<Peer>> peers_;

  std::atomic<int64_t> heap_limit_bytes_ = INT64_MAX;
  std::mutex relief_mutex_;
  std::function<void()> relieve_;
};

}  // namespace convlane::sockets
