#include "server/transport/grpc/reactors.h"

#include <chrono>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "server/core/refusal_log.h"
#include "text/quoted.h"

namespace convlane::rpc {
namespace {

grpc::ByteBuffer ToBuffer(const absl::Cord& cord) {
  constexpr size_t kWorthSharing = 1024;
  std::vector<grpc::Slice> slices;
  for (const std::string_view chunk : cord.Chunks()) {
    if (chunk.size() < kWorthSharing) {
      slices.emplace_back(chunk.data(), chunk.size());
    } else {
      slices.emplace_back(
          const_cast<char*>(chunk.data()), chunk.size(),
          [](void* owner) { delete static_cast<absl::Cord*>(owner); }, new absl::Cord(cord));
    }
  }
  return {slices.data(), slices.size()};
}

// Empties `buffer`, so that the bytes go as soon as the request has run.
absl::Cord TakeCord(grpc::ByteBuffer& buffer) {
  auto slices = std::make_shared<std::vector<grpc::Slice>>();
  // It fails only for a message with no buffer, which is an empty one.
  static_cast<void>(buffer.Dump(slices.get()));
  buffer.Clear();
  absl::Cord cord;
  for (const grpc::Slice& slice : *slices) {
    const std::string_view bytes(reinterpret_cast<const char*>(slice.begin()), slice.size());
    cord.Append(absl::MakeCordFromExternal(bytes, [slices] {}));
  }
  return cord;
}

grpc::Status ToGrpc(const absl::Status& status) {
  // Abseil's codes are gRPC's.
  return {static_cast<grpc::StatusCode>(status.code()), Sendable(status.message())};
}

std::string_view Header(const grpc::ServerContextBase& context, const char* name) {
  const auto found = context.client_metadata().find(name);
  if (found == context.client_metadata().end()) return {};
  return {found->second.data(), found->second.size()};
}

absl::Status ShuttingDown() { return absl::UnavailableError("the server is shutting down"); }

absl::Status NoRequest() { return absl::CancelledError("the call ended without a whole request"); }

class Unary : public grpc::ServerUnaryReactor {
 public:
  explicit Unary(std::shared_ptr<core::Call> call) : call_(std::move(call)) {}

  void Send(Reply reply, grpc::ByteBuffer& response) {
    ticket_ = std::move(reply.ticket);
    if (reply.status.ok()) response = ToBuffer(reply.message);
    Finish(ToGrpc(reply.status));
  }

 private:
  void OnCancel() override { call_->cancelled = true; }
  void OnDone() override { delete this; }

  const std::shared_ptr<core::Call> call_;
  std::unique_ptr<core::Admission::Ticket> ticket_;
};

// gRPC's generic service sees every call as a stream.
class OneRequest : public Reactors::StreamReactor {
 public:
  OneRequest(std::unique_ptr<Session> session, std::shared_ptr<core::Call> call,
             const absl::Status& allowed)
      : session_(std::move(session)), call_(std::move(call)) {
    allowed.ok() ? StartRead(&buffer_) : Finish(ToGrpc(allowed));
  }

 private:
  void OnReadDone(bool ok) override {
    if (!ok) return Finish(ToGrpc(NoRequest()));
    // The reply may end the call, and delete this, before Handle returns.
    const std::unique_ptr<Session> session = std::move(session_);
    session->Handle(TakeCord(buffer_), [this](const Reply& reply) {
      if (!reply.status.ok()) return Finish(ToGrpc(reply.status));
      buffer_ = ToBuffer(reply.message);
      StartWriteAndFinish(&buffer_, {}, grpc::Status::OK);
    });
  }
  void OnCancel() override { call_->cancelled = true; }
  void OnDone() override { delete this; }

  std::unique_ptr<Session> session_;
  const std::shared_ptr<core::Call> call_;
  grpc::ByteBuffer buffer_;
};

}  // namespace

class Reactors::Bidi : public StreamReactor, Stream::Transport {
 public:
  Bidi(Reactors& owner, std::shared_ptr<core::Call> call, std::unique_ptr<Session> session,
       bool errors_end_it)
      : owner_(owner),
        call_(std::move(call)),
        stream_(std::make_shared<Stream>(static_cast<Transport&>(*this), std::move(session),
                                         errors_end_it)) {}

  const std::shared_ptr<Stream>& stream() const { return stream_; }

 private:
  void Read() override { StartRead(&incoming_); }
  void Write(const absl::Cord& message) override {
    outgoing_ = ToBuffer(message);
    StartWrite(&outgoing_);
  }
  void End(const absl::Status& status) override {
    call_->cancelled = true;  // Nobody will read what is still queued.
    Finish(ToGrpc(status));
  }

  void OnReadDone(bool ok) override {
    stream_->OnRead(ok ? std::optional(TakeCord(incoming_)) : std::nullopt);
  }
  void OnWriteDone(bool ok) override {
    outgoing_.Clear();
    stream_->OnWritten(ok);
  }
  void OnCancel() override {
    call_->cancelled = true;
    stream_->Abandon(absl::CancelledError());
  }
  void OnDone() override {
    stream_->Close(absl::CancelledError());
    {
      const std::scoped_lock lock(owner_.mutex_);
      owner_.streams_.erase(stream_);
    }
    delete this;
  }

  Reactors& owner_;
  const std::shared_ptr<core::Call> call_;
  const std::shared_ptr<Stream> stream_;
  grpc::ByteBuffer incoming_;
  grpc::ByteBuffer outgoing_;
};

absl::Status Reactors::Authorize(const grpc::ServerContextBase& context,
                                 const core::Call& call) const {
  absl::Status allowed = access_.Authorize(Header(context, "authorization"));
  core::LogRefusal("a call", call.peer, allowed);
  return allowed;
}

std::shared_ptr<core::Call> Reactors::NewCall(const grpc::ServerContextBase& context,
                                              bool streaming) {
  auto call = std::make_shared<core::Call>();
  Connections::Peer peer = connections_.Identify(context.peer());
  call->client = peer.id;
  call->peer = std::move(peer.name);
  call->local_user = peer.local_user;
  call->account = service_.AccountOf(call->client);
  call->streaming = streaming;
  const auto left = context.deadline() - std::chrono::system_clock::now();
  if (left < std::chrono::days(1)) call->deadline = device::Clock::now() + left;
  return call;
}

grpc::ServerUnaryReactor* Reactors::ServeUnary(NewSession new_session,
                                               grpc::CallbackServerContext& context,
                                               const grpc::ByteBuffer& request,
                                               grpc::ByteBuffer& response) {
  const std::shared_ptr<core::Call> call = NewCall(context, /*streaming=*/false);
  auto* reactor = new Unary(call);
  if (!request.Valid()) {
    reactor->Send({.status = NoRequest()}, response);
    return reactor;
  }
  // The buffer is this call's own; left alone, it would last until the reply has been read.
  const absl::Cord bytes = TakeCord(const_cast<grpc::ByteBuffer&>(request));
  if (absl::Status allowed = Authorize(context, *call); !allowed.ok()) {
    reactor->Send({.status = std::move(allowed)}, response);
    return reactor;
  }
  new_session(service_, call)->Handle(bytes, [reactor, &response](Reply reply) {
    reactor->Send(std::move(reply), response);
  });
  return reactor;
}

Reactors::StreamReactor* Reactors::ServeOne(std::unique_ptr<Session> session,
                                            std::shared_ptr<core::Call> call,
                                            grpc::CallbackServerContext& context) {
  const absl::Status allowed = Authorize(context, *call);
  return new OneRequest(std::move(session), std::move(call), allowed);
}

Reactors::StreamReactor* Reactors::ServeStream(NewSession new_session,
                                               grpc::CallbackServerContext& context) {
  const std::shared_ptr<core::Call> call = NewCall(context, /*streaming=*/true);
  auto* reactor = new Bidi(*this, call, new_session(service_, call),
                           absl::EqualsIgnoreCase(Header(context, "triton_grpc_error"), "true"));
  Stream& stream = *reactor->stream();
  // Before the token is checked, so that its renewal cannot miss this stream.
  const std::scoped_lock lock(mutex_);
  streams_[reactor->stream()] = {call, std::string(Header(context, "authorization"))};
  if (const absl::Status allowed = Authorize(context, *call); !allowed.ok()) stream.Close(allowed);
  if (closing_) stream.Close(ShuttingDown());
  stream.Start();
  return reactor;
}

void Reactors::CloseStreams() {
  const std::scoped_lock lock(mutex_);
  closing_ = true;
  for (const auto& [stream, caller] : streams_) stream->Close(ShuttingDown());
}

void Reactors::CloseUnauthorizedStreams() {
  const absl::Status revoked = absl::UnauthenticatedError("the bearer token has been replaced");
  const std::scoped_lock lock(mutex_);
  for (const auto& [stream, caller] : streams_) {
    if (access_.Authorize(caller.authorization).ok()) continue;
    core::LogRefusal("the rest of a stream", caller.call->peer, revoked);
    stream->Close(revoked);
  }
}

}  // namespace convlane::rpc
