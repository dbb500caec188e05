// Inputs for a load test that was given none. They are the same on every run.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "client/library/inference.h"

namespace convlane::load {

// UINT8 [height, width, 3]: shading, edges and grain, so that it compresses much as a photo does.
absl::StatusOr<Tensor> SampleFrame(int64_t height, int64_t width);

// Floats from 0 to 1, any UINT8 or UINT16, and zeros of other types, which may be indices.
Tensor SampleTensor(const TensorType& type);

// For any of the protocol's types but BYTES. A batch axis of any size gets 1.
absl::StatusOr<client::NamedTensor> SampleInput(client::TensorInfo input);

}  // namespace convlane::load
