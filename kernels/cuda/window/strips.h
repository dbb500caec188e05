// Images as the sliding-window kernels see them.
//
// Channels are taken a chunk at a time, and a chunk's values in one row form one line of columns,
// interleaved as in memory. The next pixel is then `chunk` columns on, and an RGB row is read and
// written as contiguously as a grey one. A block takes a tile of columns and rows.
#pragma once

#include <cstdint>

#include "kernels/cuda/common/divisor.h"
#include "kernels/cuda/common/walk.h"

namespace convlane::cuda {

struct ImageStrides {
  int image = 0;
  int channel = 0;
  int row = 0;
  int pixel = 0;
};

struct Strips {
  struct Column {
    int image;
    int channel;  // Past the last one in a ragged chunk.
    int pixel;
  };

  struct Tile {
    int image;
    int first_channel;
    int first_column;
    int top;
  };

  constexpr Tile TileOf(int block) const {
    const auto [position, chunk_index] = chunks.Divide(block);
    const auto [band, across] = tiles_across.Divide(position);
    const auto [image, down] = tiles_down.Divide(band);
    return {image, chunk_index * chunk.value(), across * tile_columns, down * tile_rows};
  }

  constexpr Column ColumnOf(const Tile& tile, int column) const {
    const auto [pixel, channel] = chunk.Divide(tile.first_column + column);
    return {tile.image, tile.first_channel + channel, pixel};
  }

  // Whether that column of a tile belongs to the result.
  constexpr bool Stores(const Tile& tile, int column) const {
    const Column at = ColumnOf(tile, column);
    return column < tile_columns && at.channel < channels && at.pixel < out_width;
  }

  int channels = 0;
  int height = 0;
  int width = 0;
  int out_height = 0;
  int out_width = 0;
  int tile_rows = 0;
  int tile_columns = 0;
  Divisor chunk;
  Divisor chunks;
  Divisor tiles_across;
  Divisor tiles_down;
};

constexpr int64_t OffsetOf(const Strips::Column& column, int row, const ImageStrides& strides) {
  return int64_t{column.image} * strides.image + int64_t{column.channel} * strides.channel +
         int64_t{row} * strides.row + int64_t{column.pixel} * strides.pixel;
}

}  // namespace convlane::cuda
