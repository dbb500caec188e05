// The inputs and outputs of the Open Inference Protocol.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/ops/tensor.h"

namespace convlane::client {

// By the protocol's name for it; nullopt for the types that a Tensor cannot hold.
std::optional<DType> ParseDType(std::string_view datatype);

struct TensorInfo {
  std::string name;
  std::string datatype;  // "FP32", "BYTES"
  Dims shape;            // In a model's description, -1 is any size.
};

std::string ToString(const TensorInfo& info);  // "images FP32 [1, 3, 640, 640]"
std::string ToString(const std::vector<TensorInfo>& infos);

// The error for an output that disagrees with its own shape, or with the rest of its reply.
absl::Status WrongSize(const TensorInfo& output);

// An input or output of any of the protocol's types.
struct NamedTensor : TensorInfo {
  static NamedTensor Of(std::string name, const Tensor& tensor);  // Shares the bytes.
  // The input of a model with frame settings: pixels, or the bytes of a picture file.
  static NamedTensor Frame(const Tensor& frame);

  absl::StatusOr<Tensor> ToTensor() const;  // Shares the bytes.
  absl::StatusOr<std::vector<std::string>> ToStrings() const;

  Tensor raw;  // Its bytes are those on the wire.
};

}  // namespace convlane::client
