// The C++ client, against real regions.
#include "client/library/client.h"

#include <grpcpp/server_builder.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <string>

#include "proto/inference.grpc.pb.h"
#include "server/transport/shared_memory/regions.h"

namespace convlane::shm {
namespace {

grpc::Status ToGrpc(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()), std::string(status.message())};
}

// Answers with its last input.
class Echo final : public inference::GRPCInferenceService::Service {
 public:
  Echo() { call_.local_user = geteuid(); }

  void Forget() {
    inference::SystemSharedMemoryUnregisterResponse response;
    ASSERT_TRUE(
        regions_.Answer(call_, inference::SystemSharedMemoryUnregisterRequest(), response).ok());
  }

  std::atomic<int> registered = 0;

 private:
  grpc::Status SystemSharedMemoryRegister(
      grpc::ServerContext* /*context*/, const inference::SystemSharedMemoryRegisterRequest* request,
      inference::SystemSharedMemoryRegisterResponse* response) override {
    ++registered;
    return ToGrpc(regions_.Answer(call_, *request, *response));
  }

  grpc::Status ModelInfer(grpc::ServerContext* /*context*/,
                          const inference::ModelInferRequest* request,
                          inference::ModelInferResponse* response) override {
    const auto& input = *request->inputs().rbegin();
    const auto& given = input.parameters();
    const auto region = regions_.Find(call_, given.at("shared_memory_region").string_param());
    if (!region.ok()) return ToGrpc(region.status());
    const auto bytes =
        (*region)->bytes().subspan(given.at("shared_memory_offset").int64_param(),
                                   given.at("shared_memory_byte_size").int64_param());
    response->add_outputs()->set_name(input.name());
    response->add_raw_output_contents(bytes.data(), bytes.size());
    return grpc::Status::OK;
  }

  core::Call call_;
  Regions regions_{{.is_on = true}};
};

TEST(SharedMemoryClientTest, ARegionThatTheServerHasLostIsReplaced) {
  Echo echo;
  int port = 0;
  const auto server = grpc::ServerBuilder()
                          .AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port)
                          .RegisterService(&echo)
                          .BuildAndStart();
  const client::Client client(
      {.address = "127.0.0.1:" + std::to_string(port), .shared_memory = true});
  const auto echoed = [&](float value) {
    const client::InferRequest request{
        .inputs = {client::NamedTensor::Of("a", Tensor::Floats({1}, std::array{-1.0F})),
                   client::NamedTensor::Of("b", Tensor::Floats({1}, std::array{value}))}};
    return client.Infer(request).value().outputs[0].raw.values<float>()[0];
  };
  EXPECT_EQ(echoed(1), 1);
  const int before = echo.registered;
  echo.Forget();
  EXPECT_EQ(echoed(2), 2);
  EXPECT_EQ(echo.registered, before + 1);
}

}  // namespace
}  // namespace convlane::shm
