// Calls a convlane server. The calls on models work with any Open Inference Protocol server.
//
//   const Client client({.address = "localhost:8001"});
//   v1::RunRequest request;
//   request.add_operations()->mutable_max_pool()->add_kernel(5);
//   ASSIGN_OR_RETURN(const RunReply reply, client.Run(request, frame));
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/library/connection.h"
#include "client/library/inference.h"
#include "client/library/operations.h"

namespace grpc {
class Channel;
}  // namespace grpc

namespace convlane::client {

class SharedMemory;

struct RunReply {
  Tensor output;
  v1::RunResponse response;  // The back end, the timing and the steps; not the output's data.
};

// Holds a connection to each address of the server. Any number of threads may share it. A call
// blocks until its reply or its timeout; a refusal has the server's code and message.
//
// Input Tensors are sent without a copy, and outputs are copied once.
class Client {
 public:
  explicit Client(Connection connection);

  // `input` takes the place of the request's.
  absl::StatusOr<RunReply> Run(v1::RunRequest request, const Tensor& input) const;

  // For memory that the caller owns. The request's input gives the type, the shape and the row
  // stride of `input`. Buffers that are short or that overlap are refused, and `output` is written
  // only on success. gRPC may outlive a call that timed out, so `input` is copied once.
  absl::StatusOr<v1::RunResponse> RunInto(const v1::RunRequest& request,
                                          std::span<const std::byte> input,
                                          std::span<std::byte> output) const;

  absl::StatusOr<InferReply> Infer(const InferRequest& request) const;
  absl::StatusOr<std::vector<ModelStatus>> ListModels() const;
  absl::StatusOr<ModelInfo> DescribeModel(const std::string& name,
                                          const std::string& version = "") const;

  // For a POSIX shared-memory object, of which `bytes` from its start become the region `name`.
  // Connection::shared_memory calls these by itself.
  absl::Status RegisterRegion(const std::string& name, const std::string& key, size_t bytes) const;
  absl::Status UnregisterRegion(const std::string& name) const;

 private:
  absl::StatusOr<InferReply> InferOnce(const InferRequest& request) const;

  Connection connection_;
  std::shared_ptr<grpc::Channel> channel_;
  std::shared_ptr<SharedMemory> shared_memory_;  // If the connection asks for it.
};

}  // namespace convlane::client
