#include "server/net/endpoint.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <system_error>
#include <utility>

#include "absl/status/status.h"

namespace convlane::net {
namespace {

using grpc_event_engine::experimental::Slice;
using grpc_event_engine::experimental::SliceBuffer;
using Done = absl::AnyInvocable<void(absl::Status)>;

// Below this, copying a piece costs less than a transfer of its own.
constexpr int64_t kLeastPooledBytes = 32 << 10;
// Of one piece, which a client that stalls in the middle of it keeps.
constexpr int64_t kMostPooledBytes = 2 << 20;
constexpr int64_t kLeastPlainBytes = 4 << 10;
constexpr int64_t kMostPlainBytes = 256 << 10;
// Then a connection gives its thread to the others.
constexpr int kReadsInTurn = 16;
// A peer that takes no data for this long is gone. gRPC's own sockets have the same limit.
constexpr int kSilenceMillis = 20'000;

absl::Status Lost(int error) {
  return absl::UnavailableError(std::system_category().message(error));
}

Slice AsSlice(std::shared_ptr<std::byte> piece, int64_t bytes) {
  using Owner = std::shared_ptr<std::byte>;
  std::byte* data = piece.get();
  return Slice(grpc_slice_new_with_user_data(
      data, bytes, [](void* owner) { delete static_cast<Owner*>(owner); },
      new Owner(std::move(piece))));
}

// Outlives its endpoint while a read or a write is under way. One of each may be, at once.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(std::shared_ptr<Socket> socket, std::shared_ptr<MemoryPool> frames,
             MemoryAllocator allocator)
      : socket_(std::move(socket)), frames_(std::move(frames)), allocator_(std::move(allocator)) {}

  const Socket& socket() const { return *socket_; }

  // `expected_bytes` is the rest of the HTTP/2 frame that gRPC is in.
  void Read(SliceBuffer& into, int64_t expected_bytes, Done done) {
    Task task = [self = shared_from_this(), &into, expected_bytes,
                 done = std::move(done)]() mutable {
      self->Receive(into, expected_bytes, std::move(done));
    };
    if (std::exchange(may_have_more_, false) && Poller::TakesMoreWork() &&
        ++reads_in_turn_ < kReadsInTurn) {
      return Poller::RunNext(std::move(task));
    }
    reads_in_turn_ = 0;
    socket_->WhenReadable(std::move(task));
  }

  // True if all was sent, and `done` will not be called.
  bool Write(SliceBuffer& data, Done& done) {
    if (Send(data).ok() && data.Length() == 0) return true;
    // An error comes again, on a thread that may report it.
    socket_->WhenWritable([self = shared_from_this(), &data, done = std::move(done)]() mutable {
      const absl::Status status = self->Send(data);
      if (!status.ok() || self->Write(data, done)) done(status);
    });
    return false;
  }

  void Close() {
    closed_ = true;
    socket_->ShutDown();
  }

 private:
  void Receive(SliceBuffer& into, int64_t expected_bytes, Done done) {
    if (closed_) return done(absl::CancelledError("the connection was closed"));
    if (room_.empty()) MakeRoom(expected_bytes);
    const ssize_t bytes =
        recv(socket_->descriptor(), const_cast<uint8_t*>(room_.data()), room_.size(), 0);
    if (bytes == 0) return done(absl::UnavailableError("the peer closed the connection"));
    if (bytes < 0 && errno != EAGAIN) return done(Lost(errno));
    if (bytes < 0) {
      if (!room_is_pooled_) room_ = Slice();
      return Read(into, expected_bytes, std::move(done));
    }

    may_have_more_ = bytes == std::ssize(room_);
    const bool wants_larger = may_have_more_ && !room_is_pooled_;
    plain_bytes_ = wants_larger ? std::min(4 * plain_bytes_, kMostPlainBytes) : kLeastPlainBytes;
    into.Clear();
    into.Append(room_.RefSubSlice(0, bytes));
    // gRPC joins the parts of one piece of the pool again.
    room_ = room_is_pooled_ && !may_have_more_ ? room_.RefSubSlice(bytes, room_.size() - bytes)
                                               : Slice();
    done(absl::OkStatus());
  }

  // The pool never gets more than the rest of a frame: headers, which live as long as their stream
  // does, would keep its pieces.
  void MakeRoom(int64_t expected_bytes) {
    const int64_t bytes = std::min(expected_bytes, kMostPooledBytes);
    std::shared_ptr<std::byte> piece = bytes >= kLeastPooledBytes ? frames_->Take(bytes) : nullptr;
    room_is_pooled_ = piece != nullptr;
    room_ = room_is_pooled_ ? AsSlice(std::move(piece), bytes)
                            : Slice(allocator_.MakeSlice(plain_bytes_));
  }

  // Removes from `data` what the socket takes.
  absl::Status Send(SliceBuffer& data) const {
    while (data.Length() > 0) {
      std::array<iovec, 256> pieces;  // NOLINT(*-member-init)
      msghdr message{.msg_iov = pieces.data(), .msg_iovlen = std::min(pieces.size(), data.Count())};
      for (size_t i = 0; i < message.msg_iovlen; ++i) {
        pieces[i] = {const_cast<uint8_t*>(data[i].data()), data[i].size()};
      }
      const ssize_t bytes = sendmsg(socket_->descriptor(), &message, MSG_NOSIGNAL);
      if (bytes < 0) return errno == EAGAIN ? absl::OkStatus() : Lost(errno);
      SliceBuffer sent;
      data.MoveFirstNBytesIntoSliceBuffer(bytes, sent);
    }
    return absl::OkStatus();
  }

  const std::shared_ptr<Socket> socket_;
  const std::shared_ptr<MemoryPool> frames_;
  std::atomic<bool> closed_ = false;

  // The reads' own.
  MemoryAllocator allocator_;
  Slice room_;
  bool room_is_pooled_ = false;
  int64_t plain_bytes_ = kLeastPlainBytes;
  bool may_have_more_ = false;
  int reads_in_turn_ = 0;
};

class SocketEndpoint final : public EventEngine::Endpoint {
 public:
  explicit SocketEndpoint(std::shared_ptr<Connection> connection)
      : connection_(std::move(connection)),
        peer_(AddressOf(connection_->socket(), getpeername)),
        local_(AddressOf(connection_->socket(), getsockname)) {}
  ~SocketEndpoint() override { connection_->Close(); }

  bool Read(Done done, SliceBuffer* into, ReadArgs arguments) override {
    connection_->Read(*into, arguments.read_hint_bytes(), std::move(done));
    return false;
  }
  bool Write(Done done, SliceBuffer* data, WriteArgs /*arguments*/) override {
    return connection_->Write(*data, done);
  }
  const EventEngine::ResolvedAddress& GetPeerAddress() const override { return peer_; }
  const EventEngine::ResolvedAddress& GetLocalAddress() const override { return local_; }
  std::shared_ptr<TelemetryInfo> GetTelemetryInfo() const override { return nullptr; }

 private:
  const std::shared_ptr<Connection> connection_;
  const EventEngine::ResolvedAddress peer_;
  const EventEngine::ResolvedAddress local_;
};

}  // namespace

std::unique_ptr<EventEngine::Endpoint> NewEndpoint(std::shared_ptr<Socket> socket,
                                                   std::shared_ptr<MemoryPool> frames,
                                                   MemoryAllocator allocator) {
  // A Unix socket refuses both, and needs neither.
  for (const auto& [option, value] :
       {std::pair{TCP_NODELAY, 1}, {TCP_USER_TIMEOUT, kSilenceMillis}}) {
    setsockopt(socket->descriptor(), IPPROTO_TCP, option, &value, sizeof(value));
  }
  return std::make_unique<SocketEndpoint>(
      std::make_shared<Connection>(std::move(socket), std::move(frames), std::move(allocator)));
}

EventEngine::ResolvedAddress AddressOf(const Socket& socket, decltype(&getsockname) name) {
  // What stays, if the peer has already gone.
  sockaddr_storage address{.ss_family = AF_INET};
  socklen_t size = sizeof(address);
  name(socket.descriptor(), reinterpret_cast<sockaddr*>(&address), &size);
  return {reinterpret_cast<sockaddr*>(&address), size};
}

}  // namespace convlane::net
