// Finds the elements that a selection keeps, by ranking them.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "server/onnx/builder.h"

namespace convlane::onnx {

// The indices of the best `k` along the last axis, and equals by rising index.
Result BestIndices(Builder& builder, const Result& values, int64_t k);

// The places of the true ones among `flags`, followed by the others, and how many are true.
struct Places {
  static absl::StatusOr<Places> Of(Builder& builder, const Result& flags);

  Value indices{};
  Value count{};
};

}  // namespace convlane::onnx
