#include "client/library/client.h"

#include <gmock/gmock.h>
#include <grpcpp/server_builder.h>
#include <gtest/gtest.h>

#include "client/library/wire.h"
#include "proto/operations.grpc.pb.h"

namespace convlane::client {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

// Returns its input, whole or, for the id "short", without its last byte.
class Echo final : public v1::Operations::Service {
  grpc::Status Run(grpc::ServerContext* /*context*/, const v1::RunRequest* request,
                   v1::RunResponse* response) override {
    if (request->backend() == "cuda") return {grpc::FAILED_PRECONDITION, "there is no GPU"};
    *response->mutable_output() = request->input();
    if (request->id() == "short") response->mutable_output()->mutable_data()->pop_back();
    return grpc::Status::OK;
  }
};

class ClientTest : public testing::Test {
 protected:
  Echo echo_;
  int port_ = 0;
  const std::unique_ptr<grpc::Server> server_ =
      grpc::ServerBuilder()
          .AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port_)
          .SetMaxReceiveMessageSize(-1)
          .RegisterService(&echo_)
          .BuildAndStart();
  const Client client_{{.address = "127.0.0.1:" + std::to_string(port_)}};
  const Tensor small_ = Tensor::Floats({1, 2}, std::array{1.0F, 2.0F});
  v1::RunRequest request_;
};

TEST_F(ClientTest, CarriesAFramePastGrpcsDefaultLimit) {
  Tensor frame(TensorType::Make(DType::kUint8, {1080, 1920, 3}).value());
  uint8_t next = 0;
  for (uint8_t& level : frame.mutable_values<uint8_t>()) level = next += 7;
  const RunReply reply = client_.Run(request_, frame).value();
  EXPECT_EQ(reply.output.type(), frame.type());
  EXPECT_TRUE(std::ranges::equal(reply.output.bytes(), frame.bytes()));
}

TEST_F(ClientTest, PassesOnARefusal) {
  request_.set_backend("cuda");
  EXPECT_EQ(client_.Run(request_, small_).status(),
            absl::FailedPreconditionError("there is no GPU"));
}

TEST(Token, StaysOnThisMachineWithoutTls) {
  EXPECT_TRUE(CheckToken({.address = "localhost:1", .token = "secret"}).ok());
  EXPECT_TRUE(CheckToken({.address = "gpu.invalid:1", .tls = Tls(), .token = "secret"}).ok());
  EXPECT_THAT(CheckToken({.address = "localhost.invalid:1", .token = "secret"}).message(),
              HasSubstr("use TLS"));
  EXPECT_THAT(CheckToken({.token = "two\nlines"}).message(), HasSubstr("one line"));
}

TEST_F(ClientTest, RefusesAReplyThatIsShorterThanItsShape) {
  request_.set_id("short");
  EXPECT_THAT(client_.Run(request_, small_).status().message(), HasSubstr("has 7 bytes"));
}

TEST_F(ClientTest, RefusesShortAndOverlappingBuffers) {
  ASSERT_TRUE(Describe(small_.type(), *request_.mutable_input()).ok());
  std::array<float, 4> values = {1, 2, 0, 0};
  const std::span<std::byte> bytes = std::as_writable_bytes(std::span(values));
  const auto refusal = [&](std::span<std::byte> input, std::span<std::byte> output) {
    return std::string(client_.RunInto(request_, input, output).status().message());
  };
  EXPECT_THAT(refusal(bytes.first(7), bytes.last(8)), HasSubstr("input buffer has 7 bytes"));
  EXPECT_THAT(refusal(bytes.first(8), bytes.last(7)), HasSubstr("output buffer has 7 bytes"));
  EXPECT_THAT(refusal(bytes.first(8), bytes.last(9)), HasSubstr("overlap"));
  EXPECT_THAT(values, ElementsAre(1, 2, 0, 0));
  EXPECT_EQ(refusal(bytes.first(8), bytes.last(8)), "");
  EXPECT_THAT(values, ElementsAre(1, 2, 1, 2));
}

NamedTensor Labels(std::string_view raw) {
  const TensorType type = TensorType::Make(DType::kUint8, {std::ssize(raw)}).value();
  return {{"labels", "BYTES"}, Tensor::FromBytes(type, std::as_bytes(std::span(raw))).value()};
}

InferReply TwoDetections(std::initializer_list<int64_t> counts) {
  return {
      {Labels({"\3\0\0\0cat\3\0\0\0dog", 14}),
       NamedTensor::Of("scores", Tensor::Floats({2}, std::array{0.5F, 0.25F})),
       NamedTensor::Of("classes", Tensor::Ints({2}, std::array<int64_t, 2>{15, 16})),
       NamedTensor::Of("boxes",
                       Tensor::Floats({2, 4}, std::array<float, 8>{1, 2, 3, 4, 5, 6, 7, 8})),
       NamedTensor::Of("keypoints", Tensor::Floats({2, 1, 2}, std::array<float, 4>{1, 2, 3, 4})),
       NamedTensor::Of("counts", Tensor::Ints({3}, counts)),
       NamedTensor::Of("truncated", Tensor::Ints({3}, std::array<int64_t, 3>{0, 0, 1}))}};
}

TEST(Findings, AreSplitByFrame) {
  const std::vector<Findings> frames = ReadFindings(TwoDetections({1, 0, 1})).value();
  ASSERT_EQ(frames.size(), 3);
  EXPECT_TRUE(frames[1].list.empty());
  EXPECT_TRUE(frames[2].truncated);
  const Finding& dog = frames[2].list.at(0);
  EXPECT_EQ(dog.label, "dog");
  EXPECT_EQ(dog.class_id, 16);
  EXPECT_THAT(dog.box.value(), ElementsAre(5, 6, 7, 8));
  EXPECT_THAT(dog.keypoints, ElementsAre(ElementsAre(3, 4)));
}

TEST(Findings, CountsAndLengthsAreNotTrusted) {
  EXPECT_TRUE(absl::IsDataLoss(ReadFindings(TwoDetections({1, 1, 1})).status()));
  EXPECT_TRUE(absl::IsDataLoss(Labels({"\4\0\0\0cat", 7}).ToStrings().status()));
}

}  // namespace
}  // namespace convlane::client
