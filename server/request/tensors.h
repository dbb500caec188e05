// Reads a request's tensors, and writes a reply's tensors.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "server/request/request.h"
#include "server/request/signature.h"

namespace convlane::models {

inline constexpr std::string_view kBytes = "BYTES";

// The type of `input` as elements of `dtype`. Refuses an empty shape, and data of another size.
absl::StatusOr<TensorType> CheckedType(const WireTensor& input, DType dtype);
// The `count` elements of a BYTES tensor.
absl::StatusOr<std::vector<absl::Cord>> SplitBytes(const WireTensor& input, int64_t count);

absl::Cord ToCord(const Tensor& tensor);  // Shares the bytes.
void CopyCord(const absl::Cord& from, std::byte* to);

WireTensor ToWire(std::string name, const Tensor& tensor);  // Shares the bytes.
WireTensor ToWire(std::string name, Dims shape, std::span<const std::string> elements);
template <class T>
WireTensor ToWire(std::string name, DType dtype, Dims shape, const std::vector<T>& values) {
  const std::string_view bytes(reinterpret_cast<const char*>(values.data()),
                               values.size() * sizeof(T));
  return {std::move(name), std::string(ToString(dtype)), std::move(shape), absl::Cord(bytes)};
}

// Each refuses the parameters that such a tensor does not have.
absl::Status CheckInputParameters(std::string_view name, const Parameters& given);
absl::StatusOr<RequestedOutput> ReadRequestedOutput(std::string name, const Parameters& given);

// The index in `specs` of each requested output, or of all if none is requested.
absl::StatusOr<std::vector<int>> FindOutputs(std::span<const RequestedOutput> requested,
                                             std::span<const TensorSpec> specs);
std::vector<std::string_view> NamesOf(std::span<const TensorSpec> specs);

// The indices of the best `k`, in the order of TopK.
std::vector<int> BestOf(std::span<const float> scores, int64_t k);
std::vector<int> BestOf(std::span<const int64_t> scores, int64_t k);

}  // namespace convlane::models
