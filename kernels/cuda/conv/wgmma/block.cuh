// What the loading and computing warps of the Hopper kernel share: the block's part of the work,
// and the queues of stages between them.
#pragma once

#include "kernels/cuda/conv/elements.cuh"
#include "kernels/cuda/conv/wgmma/kernel.h"
#include "kernels/cuda/ptx/basic.cuh"
#include "kernels/cuda/ptx/hopper.cuh"

namespace convlane::cuda::conv {

extern __shared__ __align__(1024) char wgmma_shared[];

// The block's shared memory. Its address takes a slow special register to work out, which ptxas
// would read again inside loops; passing it through a shuffle keeps it in a register.
struct SharedMemory {
  __device__ __forceinline__ SharedMemory()
      : address(__shfl_sync(~0U, SharedAddress(wgmma_shared), 0)) {}

  __device__ __forceinline__ uint32_t Barrier(int index) const { return address + index * 8; }
  // Descriptors name memory in 16-byte units, without the block's rank in its cluster.
  __device__ __forceinline__ uint32_t FirstUnit() const { return (address & 0x3FFFF) / 16; }
  __device__ __forceinline__ uint32_t AddressOf(uint32_t unit) const {
    return (address & ~0x3FFFF) + unit * 16;
  }

  uint32_t address;
};

// A position in a queue of stages. A stage's "free" barrier lies kMaxStages after its "full" one.
template <WgmmaBarrier kFirstFull>
class Cursor {
 public:
  __device__ __forceinline__ Cursor(const Stages& stages, SharedMemory memory)
      : stages_(stages), memory_(memory) {}

  __device__ __forceinline__ void Advance() {
    if (++index_ == stages_.count) index_ = 0, parity_ ^= stages_.refilled;
  }
  __device__ __forceinline__ void Skip(int steps) {
    const auto [laps, index] = stages_.divisor.Divide(index_ + steps);
    index_ = index;
    parity_ ^= laps & stages_.refilled;
  }

  __device__ __forceinline__ void WaitUntilFull() const { WaitForPhase(full(), parity_); }
  // Waits until the stage is free, and announces the bytes that will fill it.
  __device__ __forceinline__ void Claim() const {
    if (stages_.refilled) WaitForPhase(free(), parity_ ^ 1);
    ArriveExpecting(full(), stages_.bytes);
  }

  __device__ __forceinline__ uint32_t full() const { return memory_.Barrier(kFirstFull + index_); }
  __device__ __forceinline__ uint32_t free() const { return full() + 8 * kMaxStages; }
  __device__ __forceinline__ uint32_t units() const {
    return memory_.FirstUnit() + stages_.first_units + index_ * stages_.pitch_units;
  }
  __device__ __forceinline__ uint32_t address() const { return memory_.AddressOf(units()); }

 private:
  const Stages& stages_;
  SharedMemory memory_;
  int index_ = 0;
  int parity_ = 0;
};

using InputCursor = Cursor<kInputFull>;
using WeightCursor = Cursor<kWeightsFull>;

// This block's part of the work. The grid is splits x channel tiles x walkers over pixels.
struct Share {
  __device__ __forceinline__ Share(const WgmmaParams& p, SharedMemory memory, int tile_channels)
      : memory(memory),
        channels(ChannelTileAt(blockIdx.y, p.tiles_per_section, tile_channels, p.sections)),
        first_step(p.splits.Quotient(blockIdx.x * p.steps)),
        end_step(p.splits.Quotient((blockIdx.x + 1) * p.steps)) {}

  SharedMemory memory;
  ChannelTile channels;
  int first_step;
  int end_step;
};

__device__ __forceinline__ int FirstSubtile(const WgmmaParams& p, int tile) {
  return p.first_subtile + tile * p.subtile_step;
}

// A patch's top left output pixel, as x, y, 0, image.
__device__ __forceinline__ int4 PatchAt(const WgmmaParams& p, int subtile) {
  const auto [rest, across] = p.patches_across.Divide(subtile);
  const auto [image, down] = p.patches_down.Divide(rest);
  return {across * kPatchSide, down * kPatchSide, 0, image};
}

// Each barrier takes a warp about 50 ns to set up alone, so they go in fours, and only those in
// use.
__device__ __forceinline__ void SetUpBarriers(const WgmmaParams& p, SharedMemory memory, int warp,
                                              int tile_chunks) {
  const int warps = 4 * p.warpgroups + 2;
  const int reading_warps = p.alternate ? 4 : 4 * p.warpgroups;
  if (warp < warps && ElectOne()) {
    if (warp == warps - 1) {
      InitBarrier(memory.Barrier(kTurn), 4);
      InitBarrier(memory.Barrier(kTurn + 1), 4);
      InitBarrier(memory.Barrier(kBiasFull), 1);
      InitBarrier(memory.Barrier(kInboxFull), 1);
      const int own_chunks = p.splits.Quotient(tile_chunks + gridDim.x - 1 - blockIdx.x);
      ArriveExpecting(memory.Barrier(kInboxFull), own_chunks * (gridDim.x - 1) * kPartialBytes);
    }
#pragma unroll 1
    for (int stage = warp; stage < max(p.input_stages.count, p.weight_stages.count);
         stage += warps) {
      InitBarrier(memory.Barrier(kInputFull + stage), 1);
      InitBarrier(memory.Barrier(kWeightsFull + stage), 1);
      InitBarrier(memory.Barrier(kInputFree + stage), reading_warps);
      InitBarrier(memory.Barrier(kWeightsFree + stage), reading_warps);
    }
    PublishBarriers();
  }
  __syncthreads();
  if (gridDim.x > 1) SyncCluster();
}

}  // namespace convlane::cuda::conv
