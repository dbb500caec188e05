// The ways to spread a convolution over a Hopper GPU, ranked. Pure host arithmetic.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "kernels/cuda/conv/problem.h"
#include "kernels/cuda/conv/weights.h"
#include "kernels/cuda/conv/wgmma/kernel.h"
#include "kernels/cuda/target.h"

namespace convlane::cuda::conv {

inline constexpr int kReservedSharedBytes = 1024;  // The driver's, for each block.

struct WgmmaSchedule {
  int tile_index = 0;
  WgmmaParams params;  // All but addresses.
  Tail tail;           // Of no bytes, if there is none.
  int channel_tiles = 0;
  int walkers = 0;  // Blocks that share the pixels of one channel tile.
  int shared_bytes = 0;
  double clocks = 0;  // An estimate, good for ranking.

  const WgmmaTile& tile() const { return kWgmmaTiles[tile_index]; }
  std::string Name() const;
};

WeightLayout WgmmaWeightLayout(const Problem& problem);

// The one tile that holds all of the problem's output channels and takes a tail, if any does.
std::optional<int> TileForTail(const Problem& problem);

// The side of the input that a patch of outputs reads, at stride 1.
int HaloSide(const Axis& axis);

// The loads that can feed the problem. With none, the kernel cannot take it.
std::vector<Load> PossibleLoads(const Problem& problem);

// Best first.
std::vector<WgmmaSchedule> RankWgmmaSchedules(const Problem& problem, const Target& target,
                                              const Tail& tail = {});

}  // namespace convlane::cuda::conv
