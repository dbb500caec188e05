// The parts of op.h's functions that concern PrepareFrame and Detect.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "kernels/ops/tensor.h"
#include "kernels/ops/vision.h"

namespace convlane {

absl::StatusOr<TensorType> VisionResultType(const PrepareFrame& op,
                                            std::span<const TensorType> inputs,
                                            std::optional<DType> result);
absl::StatusOr<TensorType> VisionResultType(const Detect& op, std::span<const TensorType> inputs,
                                            std::optional<DType> result);

std::string VisionSummary(const PrepareFrame& op);
std::string VisionSummary(const Detect& op);

void AppendVisionKey(const PrepareFrame& op, std::string& key);
void AppendVisionKey(const Detect& op, std::string& key);

}  // namespace convlane
