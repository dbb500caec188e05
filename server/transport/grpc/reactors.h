// Carries serialised messages between gRPC's callback API and a session, without copying them.
#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/byte_buffer.h>
#include <grpcpp/support/server_callback.h>

#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "absl/functional/function_ref.h"
#include "server/core/service.h"
#include "server/transport/access/access.h"
#include "server/transport/grpc/connections.h"
#include "server/transport/grpc/session.h"
#include "server/transport/grpc/stream.h"

namespace convlane::rpc {

// Thread-safe. It outlives the calls.
class Reactors {
 public:
  using SessionMaker = std::unique_ptr<Session>(core::Service&, std::shared_ptr<const core::Call>);
  using NewSession = absl::FunctionRef<SessionMaker>;
  using StreamReactor = grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>;

  Reactors(core::Service& service, const transport::Access& access, const Connections& connections)
      : service_(service), access_(access), connections_(connections) {}

  // The server drains until no call is left.
  std::shared_ptr<core::Call> NewCall(const grpc::ServerContextBase& context, bool streaming);

  grpc::ServerUnaryReactor* ServeUnary(NewSession new_session, grpc::CallbackServerContext& context,
                                       const grpc::ByteBuffer& request, grpc::ByteBuffer& response);
  // For a unary method that no generated service takes. Nothing is read until the call is
  // authorised.
  StreamReactor* ServeOne(std::unique_ptr<Session> session, std::shared_ptr<core::Call> call,
                          grpc::CallbackServerContext& context);
  StreamReactor* ServeStream(NewSession new_session, grpc::CallbackServerContext& context);

  // Ends every stream, and any that opens later, once it has answered what it has read.
  void CloseStreams();
  // The same, for those whose token is no longer right.
  void CloseUnauthorizedStreams();

 private:
  class Bidi;

  struct Caller {
    std::shared_ptr<const core::Call> call;
    std::string authorization;
  };

  absl::Status Authorize(const grpc::ServerContextBase& context, const core::Call& call) const;

  core::Service& service_;
  const transport::Access& access_;
  const Connections& connections_;
  std::mutex mutex_;
  std::map<std::shared_ptr<Stream>, Caller> streams_;
  bool closing_ = false;
};

}  // namespace convlane::rpc
