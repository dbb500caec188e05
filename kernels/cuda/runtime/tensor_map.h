// Descriptions of tensors for the tensor copy engine (TMA).
#pragma once

#include <cuda.h>

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/ops/dtype.h"

namespace convlane::cuda {

struct TensorMapSpec {
  // An axis beyond the innermost.
  struct Axis {
    int64_t size = 1;
    int64_t stride_bytes = 0;  // Ignored at size 1.
    int box = 1;               // Tiled maps alone.
    int stride = 1;            // Im2col maps' spatial axes alone, like the next two.
    int lower_corner = 0;
    int upper_corner = 0;
  };

  DType dtype = DType::kFloat16;  // Or FP32.
  int64_t row_elements = 0;       // The innermost axis's size.
  int box_row_bytes = 128;        // 32, 64 or 128, with the swizzle to match.
  std::vector<Axis> axes;         // Innermost first.
  int im2col_pixels = 0;          // In a box; 0 for a tiled map.
};

// Elements beyond the tensor read as zero.
absl::StatusOr<CUtensorMap> EncodeTensorMap(const TensorMapSpec& spec, const void* address);

}  // namespace convlane::cuda
