// Constants of type DOUBLE, computed in full. Each is held as an INT64 of the same bits.
#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/ops/tensor.h"

namespace convlane::onnx {

std::vector<double> DoublesIn(const Tensor& bits);
Tensor BitsOf(const Dims& shape, std::span<const double> values);

Tensor Widened(const Tensor& numbers);  // To bits.
Tensor Narrowed(const Tensor& bits);    // To FP32.
Tensor Truncated(const Tensor& bits);   // To INT64, as Cast does.

// The fewest binary places that hold each value, if there are few.
std::optional<int> BinaryPlaces(const Tensor& bits);

// An element-wise operator or a reduction, on one value or on two and then each further one.
// Truth is 1 or 0.
using DoubleFunction = double (*)(double, double);
DoubleFunction FunctionOnDoubles(std::string_view op);  // Null for any other operator.
// The inputs are bits of one shape.
Tensor Evaluated(DoubleFunction function, std::span<const Tensor> inputs);

}  // namespace convlane::onnx
