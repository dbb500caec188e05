// Image filters in FP32.
// Tile:      columns by rows of Strips; a thread sums kRun rows of one column at a time.
// Path:      the halo, with the border applied -> shared, as floats and column by column ->
//            registers, four rows a load -> FMAs -> any pixel type.
// Tiled:     one run, with any taps whose halo fits shared memory.
// Streaming: for few rows of taps, where memory is the limit. A thread loads one column of the
//            halo, and has any next run's loads in flight while it computes. Taps wait in shared
//            memory.
#pragma once

#include "kernels/cuda/window/strips.h"
#include "kernels/ops/function.h"

namespace convlane::cuda {

struct FilterParams {
  static constexpr int kMaxThreads = 256;
  static constexpr int kRun = 16;
  static constexpr int kStreamedTapRows = 5;
  // What a thread has in flight: a run with its halo, for up to 5 or up to 13 rows of taps.
  static constexpr int kStreamedQuads = 5;
  static constexpr int kTiledQuads = 7;

  // A table of rows, the tile, and any taps.
  constexpr int shared_bytes() const {
    return (quads_read + columns_read * column_quads + kept_tap_quads) * kPackBytes;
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
  int kept_tap_quads = 0;  // In shared memory: a chunk's taps, if it streams.
  Border border = Border::kZero;
  Strips strips;
  ImageStrides x_strides, y_strides;
};

auto FilterKernel(bool streams) -> void (*)(FilterParams);

}  // namespace convlane::cuda
