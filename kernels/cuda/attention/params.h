// The arguments that the attention kernels have in common.
#pragma once

#include <cstdint>

#include "kernels/cuda/common/divisor.h"
#include "kernels/cuda/common/walk.h"

namespace convlane::cuda::attention {

// A warp takes 16 queries, and four warps a tile of them.
inline constexpr int kTileQueries = 64;
inline constexpr int kTileThreads = 128;

// The head sizes that kernels are built for. Smaller heads are padded with zeros on the way in.
inline constexpr int kHeadSizes[] = {32, 64, 96, 128};

enum Slot : uint8_t { kQueries, kKeys, kValues, kResult, kFirstBias, kSecondBias, kSlots };

// One matrix for each head. All but the biases have adjacent columns, in rows that start on 16
// bytes.
struct Matrices {
  void* data = nullptr;
  int row_stride = 0;
  int column_stride = 1;
  int columns = 0;
};

struct Params {
  int queries = 0;
  int keys = 0;
  float scale = 1;
  int biases = 0;
  Divisor grid_columns;    // With two biases.
  Divisor items_per_head;  // An item is the queries that a block takes at once.
  Matrices matrices[kSlots];
  Walk<kSlots> heads;  // Over all batch axes.
};

}  // namespace convlane::cuda::attention
