#include "client/library/operations.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "proto/data_types.h"

namespace convlane::client {
namespace {

absl::Status Unsupported(std::string_view dtype) {
  return absl::InvalidArgumentError(absl::StrCat("the tensor's type is ", dtype,
                                                 "; operations take FP32, FP16, UINT8 or UINT16"));
}

}  // namespace

std::optional<v1::DataType> ToWire(DType dtype) { return v1::DataTypeOf(dtype); }

absl::Status Describe(const TensorType& type, v1::Tensor& message) {
  const std::optional<v1::DataType> dtype = ToWire(type.dtype());
  if (!dtype) return Unsupported(ToString(type.dtype()));
  message.set_dtype(*dtype);
  message.mutable_shape()->Assign(type.shape().begin(), type.shape().end());
  return absl::OkStatus();
}

absl::StatusOr<v1::Tensor> ToMessage(const Tensor& tensor) {
  v1::Tensor message;
  RETURN_IF_ERROR(Describe(tensor.type(), message));
  message.set_data(tensor.bytes().data(), tensor.bytes().size());
  return message;
}

absl::StatusOr<TensorType> TypeOf(const v1::Tensor& message) {
  const std::optional<DType> dtype = v1::DTypeOf(message.dtype());
  if (!dtype) return Unsupported(v1::DataType_Name(message.dtype()));
  return TensorType::Make(*dtype, Dims(message.shape().begin(), message.shape().end()));
}

}  // namespace convlane::client
