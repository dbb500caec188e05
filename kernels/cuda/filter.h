// Image filter in FP32.
// Tile:   columns by rows of Strips; a thread sums kRun rows of one column at a time.
// Path:   the tile and its halo, with the border applied -> shared, as floats and column by column
//         -> registers, four rows a load -> FMAs -> any pixel type.
// Limits: the tile fits shared memory.
#pragma once

#include "kernels/cuda/strips.h"
#include "kernels/ops/arithmetic.h"
#include "kernels/ops/function.h"

namespace convlane::cuda {

struct FilterParams {
  static constexpr int kMaxThreads = 256;
  static constexpr int kRun = 16;
  // A thread has this many rows in flight: all of a one-run tile, for up to 5 rows of taps.
  static constexpr int kRowsPerFetch = 20;

  constexpr int rows_read() const { return strips.tile_rows + tap_rows - 1; }
  constexpr int columns_read() const {
    return strips.tile_columns + (tap_columns - 1) * strips.chunk.value();
  }
  // An odd number of float4, so that adjacent columns lie in different banks.
  constexpr int column_quads() const { return CeilDiv(rows_read(), 4) | 1; }
  constexpr int table_quads() const { return RoundUp(rows_read(), kRowsPerFetch) / 4; }
  constexpr int shared_bytes() const {
    return (table_quads() + columns_read() * column_quads()) * kPackBytes;
  }
  constexpr int tap_quads() const { return CeilDiv(tap_rows, 4); }

  Array x, y;
  const float* taps = nullptr;  // [sets, tap_columns, 4 * tap_quads()]
  int set_quads = 0;            // From one channel's taps to the next's; 0 if they share a set.
  int tap_rows = 0;
  int tap_columns = 0;
  Border border = Border::kZero;
  Strips strips;
  ImageStrides x_strides, y_strides;
};

auto FilterKernel() -> void (*)(FilterParams);

}  // namespace convlane::cuda
