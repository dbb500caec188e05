// Requests as gRPC's slices, which refer to their tensors' bytes and keep them alive.
#pragma once

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>
#include <grpcpp/support/slice.h>
#include <grpcpp/support/status.h>

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "client/library/connection.h"
#include "client/library/inference.h"
#include "client/library/operations.h"

namespace inference {
class ModelInferRequest;
}  // namespace inference

namespace convlane::client {

inline constexpr std::string_view kOperationsService = "/convlane.v1.Operations/";
inline constexpr std::string_view kInferenceService = "/inference.GRPCInferenceService/";

// Protobuf merges what is joined, so a message can be sent in pieces.
using Slices = std::vector<grpc::Slice>;

// With a TCP connection of its own, and no limit on the size of a reply.
std::shared_ptr<grpc::Channel> OpenChannel(const Connection& connection);
// Refuses a token that could be overheard, or that cannot be a header.
absl::Status CheckToken(const Connection& connection);
void AddToken(const Connection& connection, grpc::ClientContext& context);
absl::Status ToStatus(const grpc::Status& status);

// The tag and the length that come before a string or message field's bytes.
std::string FieldPrefix(int field, size_t size);

// The request's input has the type and the shape; `data` gives only bytes.
absl::StatusOr<Slices> Encode(const v1::RunRequest& request, const Tensor& data);
absl::StatusOr<Slices> Encode(const InferRequest& request);
inference::ModelInferRequest WithoutData(const InferRequest& request);

}  // namespace convlane::client
