// Carries serialised messages between gRPC's callback API and a session, without copying them.
#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/byte_buffer.h>
#include <grpcpp/support/server_callback.h>

#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "server/net/peers.h"
#include "server/rpc/access.h"
#include "server/rpc/runtime.h"
#include "server/rpc/session.h"
#include "server/rpc/stream.h"

namespace convlane::rpc {

// Empties `buffer`, so that the bytes go as soon as the request has run.
absl::Cord TakeCord(grpc::ByteBuffer& buffer);

grpc::Status ToGrpc(const absl::Status& status);

// Thread-safe. It outlives the calls.
class Reactors {
 public:
  using NewSession = std::unique_ptr<Session> (*)(Runtime&, std::shared_ptr<const Call>);
  using StreamReactor = grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>;

  Reactors(Runtime& runtime, const Access& access, const net::Peers& peers)
      : runtime_(runtime), access_(access), peers_(peers) {}

  // The server drains until no call is left.
  std::shared_ptr<Call> NewCall(const grpc::ServerContextBase& context, bool streaming);
  absl::Status Authorize(const grpc::ServerContextBase& context, const Call& call) const;

  grpc::ServerUnaryReactor* ServeUnary(NewSession new_session, grpc::CallbackServerContext& context,
                                       const grpc::ByteBuffer& request, grpc::ByteBuffer& response);
  StreamReactor* ServeStream(NewSession new_session, grpc::CallbackServerContext& context);

  // Ends every stream, and any that opens later, once it has answered what it has read.
  void CloseStreams();
  // The same, for those whose token is no longer right.
  void CloseUnauthorizedStreams();

 private:
  class Bidi;

  struct Caller {
    std::shared_ptr<const Call> call;
    std::string authorization;
  };

  Runtime& runtime_;
  const Access& access_;
  const net::Peers& peers_;
  std::mutex mutex_;
  std::map<std::shared_ptr<Stream>, Caller> streams_;
  bool closing_ = false;
};

}  // namespace convlane::rpc
