// NumPy's .npy files.
#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "kernels/ops/tensor.h"

namespace convlane {

bool IsNpy(std::span<const std::byte> file);

// Takes every real type, in either byte order and either axis order. Of the types that a Tensor
// lacks, integers become INT64 and floats FP32; a value that does not fit is an error.
absl::StatusOr<Tensor> ParseNpy(std::span<const std::byte> file);

// What comes before a tensor's bytes in its file.
std::string NpyHeader(const TensorType& type);

}  // namespace convlane
