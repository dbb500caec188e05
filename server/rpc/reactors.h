// Carries serialised messages between gRPC's callback API and a session, without copying them.
#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/byte_buffer.h>
#include <grpcpp/support/server_callback.h>

#include <memory>
#include <mutex>
#include <set>
#include <string>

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

  // With an empty token, every call is let in.
  Reactors(Runtime& runtime, std::string token) : runtime_(runtime), token_(std::move(token)) {}

  absl::Status Authorize(const grpc::ServerContextBase& context) const;

  grpc::ServerUnaryReactor* ServeUnary(NewSession new_session, grpc::CallbackServerContext& context,
                                       const grpc::ByteBuffer& request, grpc::ByteBuffer& response);
  StreamReactor* ServeStream(NewSession new_session, grpc::CallbackServerContext& context);

  // Ends every stream, and any that opens later, once it has answered what it has read.
  void CloseStreams();

 private:
  class Bidi;

  std::shared_ptr<Call> NewCall(grpc::CallbackServerContext& context, bool streaming);

  Runtime& runtime_;
  const std::string token_;
  std::mutex mutex_;
  std::set<std::shared_ptr<Stream>> streams_;
  bool closing_ = false;
};

}  // namespace convlane::rpc
