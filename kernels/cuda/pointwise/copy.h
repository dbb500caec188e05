// Kernels that copy between any two views. In each Walk, view 0 is the destination y and 1 is x.
#pragma once

#include "kernels/cuda/common/walk.h"

namespace convlane::cuda {

// What a copy moves. Between equal types that is words, which may span several elements; offsets
// then count words.
struct CopyTypes {
  DType from = DType::kFloat32;
  DType to = DType::kFloat32;
  int word_bytes = 0;  // 0 for a conversion.
  bool toward_zero = false;
};

// The destination is cut into rows that all gather their values by one pattern. A thread works out
// its part of the pattern once, and applies it to several rows.
struct CopyRowsParams {
  static constexpr int kLanes = 4;
  static constexpr int kRowsPerThread = 4;

  Array x, y;
  bool toward_zero = false;
  Walk<2> pattern;
  Walk<2> rows;
  Divisor threads_per_row;
  int rows_at_once = 0;
  // Upsampling stores each row several times.
  int repeats = 1;
  int repeat_stride = 0;
};

// x is contiguous down the columns of a plane, and y along its rows.
struct TransposeParams {
  static constexpr int kTile = 32;
  static constexpr int kThreads = 128;

  Array x, y;
  bool toward_zero = false;
  int rows = 0;
  int columns = 0;
  int x_column_stride = 0;
  int y_row_stride = 0;
  Divisor tiles_down;
  Divisor tiles_across;
  Walk<2> planes;
};

// Independent copies of any types, one for each blockIdx.y, and a value a thread.
struct CopyBatchParams {
  static constexpr int kMaxCopies = 8;

  struct Entry {
    Array x, y;
    CopyTypes types;
    Walk<2> walk;
  };
  std::array<Entry, kMaxCopies> copies;
};

// Null where the types have no such kernel.
struct CopyKernels {
  void (*rows)(CopyRowsParams) = nullptr;         // Rows of one value.
  void (*packed_rows)(CopyRowsParams) = nullptr;  // Stores kLanes values at once.
  void (*transpose)(TransposeParams) = nullptr;
};
CopyKernels CopyKernelsFor(const CopyTypes& types);

auto CopyBatchKernel() -> void (*)(CopyBatchParams);

}  // namespace convlane::cuda
