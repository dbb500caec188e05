// Tensors in the messages of proto/operations.proto.
#pragma once

#include <optional>

#include "absl/status/statusor.h"
#include "kernels/ops/tensor.h"
#include "proto/operations.pb.h"

namespace convlane::client {

// nullopt unless it is FP32, FP16, UINT8 or UINT16.
std::optional<v1::DataType> ToWire(DType dtype);

// Sets the type and the shape, but not the data.
absl::Status Describe(const TensorType& type, v1::Tensor& message);
// Copies the data too: for weights and taps.
absl::StatusOr<v1::Tensor> ToMessage(const Tensor& tensor);
absl::StatusOr<TensorType> TypeOf(const v1::Tensor& message);

}  // namespace convlane::client
