#include "server/rpc/reactors.h"

#include <grpc/grpc_security.h>
#include <openssl/crypto.h>

#include <chrono>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "server/rpc/wire.h"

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

std::string_view Header(const grpc::ServerContextBase& context, const char* name) {
  const auto found = context.client_metadata().find(name);
  if (found == context.client_metadata().end()) return {};
  return {found->second.data(), found->second.size()};
}

// The peer's address will not do, for it is the same for all on a Unix socket. Each connection has
// an auth context of its own, with or without TLS.
uint64_t ConnectionOf(grpc::CallbackServerContext& context) {
  grpc_auth_context* auth = grpc_call_auth_context(context.c_call());
  const auto identity = reinterpret_cast<uintptr_t>(auth);
  grpc_auth_context_release(auth);
  return identity;
}

absl::Status ShuttingDown() { return absl::UnavailableError("the server is shutting down"); }

class Unary : public grpc::ServerUnaryReactor {
 public:
  explicit Unary(std::shared_ptr<Call> call) : call_(std::move(call)) {}

  void Send(Reply reply, grpc::ByteBuffer& response) {
    ticket_ = std::move(reply.ticket);
    if (reply.status.ok()) response = ToBuffer(reply.message);
    Finish(ToGrpc(reply.status));
  }

 private:
  void OnCancel() override { call_->cancelled = true; }
  void OnDone() override { delete this; }

  const std::shared_ptr<Call> call_;
  std::unique_ptr<schedule::Admission::Ticket> ticket_;
};

}  // namespace

class Reactors::Bidi : public StreamReactor, Stream::Transport {
 public:
  Bidi(Reactors& owner, std::shared_ptr<Call> call, std::unique_ptr<Session> session,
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
    {
      const std::scoped_lock lock(owner_.mutex_);
      owner_.streams_.erase(stream_);
    }
    delete this;
  }

  Reactors& owner_;
  const std::shared_ptr<Call> call_;
  const std::shared_ptr<Stream> stream_;
  grpc::ByteBuffer incoming_;
  grpc::ByteBuffer outgoing_;
};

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

absl::Status Reactors::Authorize(const grpc::ServerContextBase& context) const {
  if (token_.empty()) return absl::OkStatus();
  constexpr std::string_view kScheme = "Bearer ";
  const std::string_view header = Header(context, "authorization");
  if (absl::StartsWithIgnoreCase(header, kScheme) &&
      header.size() == kScheme.size() + token_.size() &&
      CRYPTO_memcmp(header.substr(kScheme.size()).data(), token_.data(), token_.size()) == 0) {
    return absl::OkStatus();
  }
  return absl::UnauthenticatedError(header.empty()
                                        ? "the call needs the header 'authorization: Bearer TOKEN'"
                                        : "the bearer token is wrong");
}

std::shared_ptr<Call> Reactors::NewCall(grpc::CallbackServerContext& context, bool streaming) {
  auto call = std::make_shared<Call>();
  call->client = ConnectionOf(context);
  call->account = runtime_.AccountOf(call->client);
  call->streaming = streaming;
  const auto left = context.deadline() - std::chrono::system_clock::now();
  if (left < std::chrono::days(1)) call->deadline = schedule::Clock::now() + left;
  return call;
}

grpc::ServerUnaryReactor* Reactors::ServeUnary(NewSession new_session,
                                               grpc::CallbackServerContext& context,
                                               const grpc::ByteBuffer& request,
                                               grpc::ByteBuffer& response) {
  const std::shared_ptr<Call> call = NewCall(context, /*streaming=*/false);
  auto* reactor = new Unary(call);
  // The buffer is this call's own; left alone, it would last until the reply has been read.
  const absl::Cord bytes = TakeCord(const_cast<grpc::ByteBuffer&>(request));
  if (absl::Status allowed = Authorize(context); !allowed.ok()) {
    reactor->Send({.status = std::move(allowed)}, response);
    return reactor;
  }
  new_session(runtime_, call)->Handle(bytes, [reactor, &response](Reply reply) {
    reactor->Send(std::move(reply), response);
  });
  return reactor;
}

Reactors::StreamReactor* Reactors::ServeStream(NewSession new_session,
                                               grpc::CallbackServerContext& context) {
  const std::shared_ptr<Call> call = NewCall(context, /*streaming=*/true);
  auto* reactor = new Bidi(*this, call, new_session(runtime_, call),
                           absl::EqualsIgnoreCase(Header(context, "triton_grpc_error"), "true"));
  Stream& stream = *reactor->stream();
  if (const absl::Status allowed = Authorize(context); !allowed.ok()) stream.Close(allowed);
  const std::scoped_lock lock(mutex_);
  streams_.insert(reactor->stream());
  if (closing_) stream.Close(ShuttingDown());
  stream.Start();
  return reactor;
}

void Reactors::CloseStreams() {
  const std::scoped_lock lock(mutex_);
  closing_ = true;
  for (const std::shared_ptr<Stream>& stream : streams_) stream->Close(ShuttingDown());
}

}  // namespace convlane::rpc
