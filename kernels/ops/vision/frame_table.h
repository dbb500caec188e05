// The shape rule of the table that the primitives on frames read.
#pragma once

#include <cstdint>

#include "kernels/ops/errors.h"
#include "kernels/ops/tensor.h"

namespace convlane {

inline absl::Status CheckFrameTable(const TensorType& table, int words) {
  if (table.dtype() != DType::kInt64 || table.rank() != 2 || table.dim(1) < words) {
    return Invalid("the frame table is ", ToString(table), "; it must be INT64 [N, ", words,
                   " or more]");
  }
  return CheckRange("the number of frames", table.dim(0), 1, UINT16_MAX);
}

}  // namespace convlane
