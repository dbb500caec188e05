// Reads the fields of a request, refusing those that are missing or malformed.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "kernels/ops/activation.h"
#include "kernels/ops/errors.h"
#include "kernels/ops/tensor.h"
#include "kernels/ops/window.h"
#include "proto/operations.pb.h"

namespace convlane::operations {

absl::StatusOr<DType> ReadDType(std::string_view field, v1::DataType dtype);

// The type of a tensor that has at least one axis and one element.
absl::StatusOr<TensorType> ReadType(std::string_view field, const v1::Tensor& tensor);
// Weights, a bias or taps: dense floats.
absl::StatusOr<Tensor> ReadConstant(std::string_view field, const v1::Tensor& tensor);

// `count` values, from a list of that many, or of one for all, or of none for `otherwise`.
absl::StatusOr<Dims> ReadList(std::string_view field, std::span<const int64_t> values, int count,
                              int64_t otherwise);

absl::StatusOr<AutoPad> ReadAutoPad(v1::AutoPad auto_pad);
absl::StatusOr<Activation> ReadActivation(const v1::Activation& activation);

// Refuses an enum's value that is not among its first `count`: proto3 lets any number through.
absl::Status CheckEnum(std::string_view field, int value, int count);

}  // namespace convlane::operations
