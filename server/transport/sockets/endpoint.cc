#include "server/transport/sockets/endpoint.h"

#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <span>
#include <string>
#include <system_error>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "server/transport/sockets/grpc_order.h"

namespace convlane::sockets {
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
constexpr size_t kBytesToEncryptAtOnce = 64 << 10;

absl::Status Lost(int error) {
  return absl::UnavailableError(std::system_category().message(error));
}

Slice AsSlice(std::shared_ptr<std::byte> piece, int64_t bytes) {
  using Owner = std::shared_ptr<std::byte>;
  std::byte* data = piece.get();
  return Slice(grpc_slice_new_with_user_data(
      data, bytes,
      [](void* owner) {
        TakeFromGrpc();
        delete static_cast<Owner*>(owner);
      },
      new Owner(std::move(piece))));
}

// Outlives its endpoint while a read or a write is under way. One of each may be, at once.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(std::shared_ptr<Socket> socket, std::shared_ptr<Peer> peer)
      : socket_(std::move(socket)), peer_(std::move(peer)) {}

  const std::shared_ptr<Socket>& socket() const { return socket_; }
  const Peer& peer() const { return *peer_; }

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
    writing_ = !Send(data).ok() || data.Length() + records_.Length() > 0;
    HandToGrpc();
    if (!writing_) return true;
    // An error comes again, on a thread that may report it.
    socket_->WhenWritable([self = shared_from_this(), &data, done = std::move(done)]() mutable {
      const absl::Status status = self->Send(data);
      if (!status.ok() || self->Write(data, done)) done(status);
    });
    return false;
  }

  void Close(Closer& closer) {
    if (peer_->MarkClosed() && !writing_) return closer.Close(socket_, delivered_by_);
    socket_->ShutDown();
  }

 private:
  void Receive(SliceBuffer& into, int64_t expected_bytes, Done done) {
    if (room_.empty()) MakeRoom(expected_bytes);
    const absl::StatusOr<size_t> filled = Fill(room_);
    if (!filled.ok()) {
      peer_->MarkClosed();
      room_ = Slice();
      HandToGrpc();
      return done(filled.status());
    }
    const size_t bytes = *filled;
    if (bytes == 0) {
      if (!room_is_pooled_) room_ = Slice();
      return Read(into, expected_bytes, std::move(done));
    }

    may_have_more_ = bytes == room_.size();
    const bool wants_larger = may_have_more_ && !room_is_pooled_;
    plain_bytes_ = wants_larger ? std::min(4 * plain_bytes_, kMostPlainBytes) : kLeastPlainBytes;
    into.Clear();
    into.Append(room_.RefSubSlice(0, bytes));
    // gRPC joins the parts of one piece of the pool again.
    room_ = room_is_pooled_ && !may_have_more_ ? room_.RefSubSlice(bytes, room_.size() - bytes)
                                               : Slice();
    AppendRestOfRecord(into);
    peer_->CountReceived(static_cast<int64_t>(into.Length()));
    HandToGrpc();
    done(absl::OkStatus());
  }

  // The bytes that were read; 0 if none have come.
  absl::StatusOr<size_t> Fill(const Slice& slice) {
    if (!peer_->is_open()) return absl::CancelledError("the connection was closed");
    const std::span room =
        std::as_writable_bytes(std::span(const_cast<uint8_t*>(slice.data()), slice.size()));
    if (TlsSession* tls = peer_->tls()) return tls->Read(room);
    const ssize_t bytes = recv(socket_->descriptor(), room.data(), room.size(), 0);
    if (bytes == 0) return absl::UnavailableError("the peer closed the connection");
    if (bytes < 0 && errno != EAGAIN) return Lost(errno);
    return std::max<ssize_t>(bytes, 0);
  }

  // The poller would not wake anyone for it.
  void AppendRestOfRecord(SliceBuffer& into) {
    const int64_t bytes = peer_->tls() != nullptr ? peer_->tls()->pending_bytes() : 0;
    if (bytes == 0) return;
    const Slice rest = AsSlice(peer_->TakeFromHeap(bytes), bytes);
    into.Append(rest.RefSubSlice(0, Fill(rest).value_or(0)));
  }

  // The pool never gets more than the rest of a frame: headers, which live as long as their stream
  // does, would keep its pieces.
  void MakeRoom(int64_t expected_bytes) {
    const int64_t bytes = std::min(expected_bytes, kMostPooledBytes);
    std::shared_ptr<std::byte> piece =
        bytes >= kLeastPooledBytes ? peer_->TakeFromPool(bytes) : nullptr;
    room_is_pooled_ = piece != nullptr;
    room_ = room_is_pooled_ ? AsSlice(std::move(piece), bytes)
                            : AsSlice(peer_->TakeFromHeap(plain_bytes_), plain_bytes_);
  }

  // Removes from `data` what the socket takes, and with TLS what is left in `records_`.
  absl::Status Send(SliceBuffer& data) {
    TlsSession* tls = peer_->tls();
    if (tls == nullptr) return SendAsItIs(data);
    while (true) {
      RETURN_IF_ERROR(SendAsItIs(records_));
      if (records_.Length() > 0 || data.Length() == 0) return absl::OkStatus();
      std::array<std::byte, kBytesToEncryptAtOnce> room;  // NOLINT(*-member-init)
      const std::span plain = std::span(room).first(std::min(room.size(), data.Length()));
      data.MoveFirstNBytesIntoBuffer(plain.size(), plain.data());
      ASSIGN_OR_RETURN(std::string records, tls->Encrypt(plain));
      records_.Append(Slice::FromCopiedString(std::move(records)));
    }
  }

  absl::Status SendAsItIs(SliceBuffer& data) {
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
      peer_->CountSent(bytes);
      const Closer::Clock::time_point now = Closer::Clock::now();
      // By then it is sure to have got through a proxy's buffers.
      delivered_by_ = std::min(std::max(delivered_by_.load(), now) + bytes * kSlowestByte,
                               now + kLongestSilence);
    }
    return absl::OkStatus();
  }

  const std::shared_ptr<Socket> socket_;
  const std::shared_ptr<Peer> peer_;

  // The writes change these.
  SliceBuffer records_;
  std::atomic<bool> writing_ = false;
  std::atomic<Closer::Clock::time_point> delivered_by_;

  // The reads' own.
  Slice room_;
  bool room_is_pooled_ = false;
  int64_t plain_bytes_ = kLeastPlainBytes;
  bool may_have_more_ = false;
  int reads_in_turn_ = 0;
};

// What Peers::Find reads. The real address is the same for all on a Unix socket.
EventEngine::ResolvedAddress StandInAddressOf(const Peer& peer) {
  sockaddr_un address{.sun_family = AF_UNIX};
  std::to_string(peer.id()).copy(address.sun_path, sizeof(address.sun_path));
  return {reinterpret_cast<sockaddr*>(&address), sizeof(address)};
}

class SocketEndpoint final : public EventEngine::Endpoint {
 public:
  SocketEndpoint(std::shared_ptr<Connection> connection, std::shared_ptr<Closer> closer)
      : connection_(std::move(connection)),
        closer_(std::move(closer)),
        peer_(StandInAddressOf(connection_->peer())),
        local_(LocalAddressOf(*connection_->socket())) {}
  ~SocketEndpoint() override {
    TakeFromGrpc();
    connection_->Close(*closer_);
  }

  bool Read(Done done, SliceBuffer* into, ReadArgs arguments) override {
    TakeFromGrpc();
    connection_->Read(*into, arguments.read_hint_bytes(), std::move(done));
    return false;
  }
  bool Write(Done done, SliceBuffer* data, WriteArgs /*arguments*/) override {
    TakeFromGrpc();
    return connection_->Write(*data, done);
  }
  const EventEngine::ResolvedAddress& GetPeerAddress() const override { return peer_; }
  const EventEngine::ResolvedAddress& GetLocalAddress() const override { return local_; }
  std::shared_ptr<TelemetryInfo> GetTelemetryInfo() const override { return nullptr; }

 private:
  const std::shared_ptr<Connection> connection_;
  const std::shared_ptr<Closer> closer_;
  const EventEngine::ResolvedAddress peer_;
  const EventEngine::ResolvedAddress local_;
};

}  // namespace

std::unique_ptr<EventEngine::Endpoint> NewEndpoint(std::shared_ptr<Socket> socket,
                                                   std::shared_ptr<Peer> peer,
                                                   std::shared_ptr<Closer> closer) {
  auto endpoint = std::make_unique<SocketEndpoint>(
      std::make_shared<Connection>(std::move(socket), std::move(peer)), std::move(closer));
  HandToGrpc();
  return endpoint;
}

EventEngine::ResolvedAddress LocalAddressOf(const Socket& socket) {
  sockaddr_storage address{.ss_family = AF_INET};
  socklen_t size = sizeof(address);
  getsockname(socket.descriptor(), reinterpret_cast<sockaddr*>(&address), &size);
  return {reinterpret_cast<sockaddr*>(&address), size};
}

}  // namespace convlane::sockets
