// Pooling kernels. A minimum is computed as the negated maximum of negated values.
#pragma once

#include "kernels/cuda/window/strips.h"

namespace convlane::cuda {

// Any pool: a thread reads the whole window of one result, or of one pack of channels.
struct PoolParams {
  static constexpr int kAxes = 4;  // A pool of fewer leaves the first ones as they are.

  struct Axis {
    Divisor out;
    Divisor dilation;
    int in = 1;
    int taps = 1;
    int stride = 1;
    int pad_before = 0;
    int pad_after = 0;
    int x_stride = 0;
    int y_stride = 0;
  };

  Array x, y;
  bool averages = false;
  bool counts_pads = false;
  bool has_depth = false;  // More than two axes.
  bool minimum = false;
  int count = 0;
  // Threads go over channels before pixels, or after them. The other of these is 1.
  Divisor inner_channels;
  Divisor outer_channels;
  ImageStrides x_strides, y_strides;  // Only image and channel.
  std::array<Axis, kAxes> axes;
};

auto PoolKernel(DType dtype, bool packs) -> void (*)(PoolParams);

// A maximum over rows and then over columns, of pixels or of 16-byte packs of floats.
// Tile:   RowsPerTile() rows of Strips; a thread for each column, the halo's too.
// Path:   a column -> registers, its sliding maximum by doubling -> shared -> maximum across.
// Limits: two spatial axes, no dilation; every window meets the image.
struct SlidingMaxParams {
  static constexpr int kMaxThreads = 256;
  static constexpr int RowsPerTile(bool packs) { return packs ? 8 : 16; }

  Array x, y;
  bool minimum = false;
  int tap_rows = 0;
  int tap_columns = 0;
  int pad_top = 0;
  int pad_left = 0;
  Divisor stride_down, stride_across;
  Strips strips;  // As if the strides were 1.
  ImageStrides x_strides, y_strides;
};

auto SlidingMaxKernel(DType dtype, bool packs, int tap_rows) -> void (*)(SlidingMaxParams);

// Several centred, square maxima of one feature map, as in a spatial pyramid.
// Tile:   whole rows of a chunk of packs; a thread for each column of each.
// Path:   all the rows of the largest window, at once -> a maximum for each radius -> shared ->
//         maximum across.
// Limits: 16-byte packs of floats, and those below.
struct NestedMaxParams {
  static constexpr int kMaxThreads = 512;
  static constexpr int kMaxResults = 3;
  static constexpr int kMaxRadius = 6;

  struct Result {
    Array y;
    ImageStrides strides;
    int radius = 0;
  };

  Array x;
  int result_count = 0;
  unsigned radii = 0;  // A bit for each result's.
  Strips strips;
  ImageStrides x_strides;
  std::array<Result, kMaxResults> results;  // By rising radius, none repeated.
};

// Takes a pack of shared memory for each thread and result.
auto NestedMaxKernel(DType dtype) -> void (*)(NestedMaxParams);

}  // namespace convlane::cuda
