// From the protocol's messages to replies.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "client/library/inference.h"

namespace inference {
class ModelInferResponse;
class ModelStreamInferResponse;
}  // namespace inference

namespace convlane::client {

// Takes over a parsed field's memory.
absl::StatusOr<Tensor> Adopt(const TensorType& type, std::string& data);

template <class Message>
TensorInfo InfoOf(const Message& tensor) {
  return {tensor.name(), tensor.datatype(), Dims(tensor.shape().begin(), tensor.shape().end())};
}

// Takes over the memory of the outputs.
absl::StatusOr<InferReply> ReplyOf(inference::ModelInferResponse& response);

// Of one request on a stream.
absl::Status StatusOf(const inference::ModelStreamInferResponse& response);

}  // namespace convlane::client
