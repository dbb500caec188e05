// Image filter in FP32.
// Tile:   columns by rows of Strips; a thread sums kRun rows of one column at a time.
// Path:   the tile and its halo, with the border applied -> shared, as floats and column by column
//         -> registers, four rows a load -> FMAs -> any pixel type.
// Limits: the tile fits shared memory.
#pragma once

#include "kernels/cuda/strips.h"
#include "kernels/ops/function.h"

namespace convlane::cuda {

struct FilterParams {
  static constexpr int kMaxThreads = 256;
  static constexpr int kRun = 16;
  // A short tile has one run, and at most this many rows of taps.
  static constexpr int kShortTapRows = 5;
  // What a thread has in flight: a short tile's whole column, or a run's with 13 rows of taps.
  static constexpr int QuadsPerFetch(bool is_short) { return is_short ? 5 : 7; }

  constexpr bool is_short() const { return tap_rows <= kShortTapRows && strips.tile_rows == kRun; }
  // A table of rows, and then the tile.
  constexpr int shared_bytes() const {
    return (quads_read + columns_read * column_quads) * kPackBytes;
  }

  Array x, y;
  const float* taps = nullptr;  // [sets, tap_columns, 4 * tap_quads]
  int set_quads = 0;            // From one channel's taps to the next's; 0 if they share a set.
  int tap_rows = 0;
  int tap_columns = 0;
  int tap_quads = 0;
  int columns_read = 0;  // The tile's, with the halo. A quad is four rows of a column.
  int quads_read = 0;    // At least one fetch.
  int column_quads = 0;  // In shared memory. Odd, so that adjacent columns lie in different banks.
  // A block asks L2 for the tile this far below its own, so that memory stays busy while it
  // computes.
  int prefetch_rows = 0;
  Border border = Border::kZero;
  Strips strips;
  ImageStrides x_strides, y_strides;
};

auto FilterKernel(bool is_short) -> void (*)(FilterParams);

}  // namespace convlane::cuda
