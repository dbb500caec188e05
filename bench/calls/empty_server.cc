// The floor for a call's time: a gRPC server that reads nothing and computes nothing.
//
//   empty-server REPLY_BYTES [--our-sockets]
//
// It answers every unary call with the same RunResponse, on a free loopback port that it prints.
// It is gRPC as it comes, or with that option on the sockets of convlane-server.
#include <grpcpp/generic/callback_generic_service.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server_builder.h>

#include <cstdlib>
#include <iostream>
#include <string>

#include "absl/strings/numbers.h"
#include "proto/operations.pb.h"
#include "server/core/allocator.h"
#include "server/transport/sockets/engine.h"

namespace {

class EmptyCall : public grpc::ServerGenericBidiReactor {
 public:
  explicit EmptyCall(const grpc::Slice& reply) : reply_(&reply, 1) { StartRead(&request_); }

 private:
  void OnReadDone(bool /*ok*/) override { StartWriteAndFinish(&reply_, {}, grpc::Status::OK); }
  void OnDone() override { delete this; }

  grpc::ByteBuffer request_;
  grpc::ByteBuffer reply_;
};

class EmptyService : public grpc::CallbackGenericService {
 public:
  explicit EmptyService(int reply_bytes) {
    convlane::v1::RunResponse response;
    response.mutable_output()->set_dtype(convlane::v1::DATA_TYPE_UINT8);
    response.mutable_output()->add_shape(reply_bytes);
    response.mutable_output()->set_data(std::string(reply_bytes, 1));
    reply_ = grpc::Slice(response.SerializeAsString());
  }

 private:
  grpc::ServerGenericBidiReactor* CreateReactor(grpc::GenericCallbackServerContext*) override {
    return new EmptyCall(reply_);
  }

  grpc::Slice reply_;
};

}  // namespace

int main(int argc, char** argv) {
  int reply_bytes = 0;
  const bool our_sockets = argc == 3 && std::string(argv[2]) == "--our-sockets";
  if (argc != 2 + our_sockets || !absl::SimpleAtoi(argv[1], &reply_bytes) || reply_bytes < 1) {
    std::cerr << "usage: empty-server REPLY_BYTES [--our-sockets]\n";
    return EXIT_FAILURE;
  }
  convlane::KeepFreedFrames();
  if (our_sockets) {
    constexpr int kPoolBytes = 256 << 20;
    const std::shared_ptr<std::byte> memory(static_cast<std::byte*>(std::malloc(kPoolBytes)),
                                            std::free);
    convlane::sockets::TakeOverSockets(
        {.peers = std::make_shared<convlane::sockets::Peers>(
             std::make_shared<convlane::MemoryPool>(memory, kPoolBytes), kPoolBytes)});
  }
  EmptyService service(reply_bytes);
  int port = 0;
  grpc::ServerBuilder builder;
  builder.AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port)
      .SetMaxReceiveMessageSize(-1)
      .RegisterCallbackGenericService(&service);
  const auto server = builder.BuildAndStart();
  std::cout << "grpc=127.0.0.1:" << port << '\n' << std::flush;
  server->Wait();
}
