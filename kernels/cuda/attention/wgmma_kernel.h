// The Hopper attention kernel's arguments and tiles. wgmma_kernel.cu describes the kernel.
#pragma once

#include <cuda.h>

#include "kernels/cuda/attention/params.h"

namespace convlane::cuda::attention {

inline constexpr int kMaxWarpgroups = 3;  // That compute.
inline constexpr int kMaxRingSlots = 8;
inline constexpr int kMaxBatchAxes = 3;  // A tensor map has five axes.
inline constexpr int kBarrierBytes = 1024;

struct WgmmaTile {
  int head;
  int keys;
  bool biased;

  // A matrix lies in shared memory as slabs of this many columns, each row swizzled as one.
  constexpr int SlabColumns() const { return head % 64 == 0 ? 64 : 32; }
  constexpr int QueryBytes() const { return kTileQueries * head * 2; }
  constexpr int SlotBytes() const { return keys * head * 2; }
};

// Scores, weights and sums are all in registers at once, which bounds the keys.
inline constexpr WgmmaTile kWgmmaTiles[] = {
    {32, 64, false},  {32, 128, false}, {64, 64, false}, {64, 96, false},
    {64, 112, false}, {64, 128, false}, {96, 96, false}, {128, 64, false},
    {32, 64, true},   {64, 64, true},   {96, 32, true},  {128, 32, true},
};

// Warpgroups either take a tile of queries each and share the keys, or share the queries and split
// the keys, so one of the two counts is 1.
struct WgmmaSchedule {
  int query_groups = 1;
  int key_groups = 1;
  int query_slots = 1;
  int ring_slots = 0;  // For each key group. Tiles of keys and of values pass through in turn.
  int key_tiles = 0;
  int items = 0;

  constexpr int Warpgroups() const { return query_groups * key_groups; }
  constexpr int RingsOffset(const WgmmaTile& tile) const {
    return kBarrierBytes + query_slots * query_groups * tile.QueryBytes();
  }
  constexpr int SharedBytes(const WgmmaTile& tile) const {
    return RingsOffset(tile) + key_groups * ring_slots * tile.SlotBytes();
  }
};

struct WgmmaArguments {
  CUtensorMap maps[3];  // By Slot.
  WgmmaSchedule schedule;
  Divisor batch_axes[kMaxBatchAxes - 1];  // Innermost first.
  Params params;
};

auto WgmmaKernelFor(int tile_index) -> void (*)(WgmmaArguments);

}  // namespace convlane::cuda::attention
