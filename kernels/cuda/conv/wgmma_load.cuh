// The Hopper kernel's loading threads.
#pragma once

#include "kernels/cuda/conv/wgmma_block.cuh"

namespace convlane::cuda::conv {

// Where a subtile's first window starts in the input, as x, y, z, image.
__device__ __forceinline__ int4 InputCorner(const WgmmaParams& p, int subtile) {
  if (p.load == Load::kRows) return {subtile * kSubtilePixels, 0, 0, 0};
  if (p.load == Load::kHalo) {
    const int4 patch = PatchAt(p, subtile);
    return {patch.x - p.geometry.axes[0].pad, patch.y - p.geometry.axes[1].pad, 0, patch.w};
  }
  const Place place = PlaceOf(subtile * kSubtilePixels, p.geometry);
  const Position<3> corner = CornerOf<3>(place, p.geometry);
  return {corner.at[0], corner.at[1], corner.at[2], place.image};
}

// Walks the taps of each slab of channels in turn, with no division.
struct TermCounter {
  int channel;
  int tap[3];  // Times the dilation.

  __device__ __forceinline__ void Advance(const WgmmaParams& p) {
    if (p.load > Load::kHalo) {
#pragma unroll
      for (int i = 0; i < 3; ++i) {
        const Axis& axis = p.geometry.axes[i];
        tap[i] += axis.dilation;
        if (tap[i] < axis.taps.value() * axis.dilation) return;
        tap[i] = 0;
      }
    }
    channel += p.slab_channels;
  }
};

// Run by one thread.
template <int kMostSubtiles>
__device__ __forceinline__ void LoadInput(const CUtensorMap* map, const WgmmaParams& p,
                                          const Share& share) {
  const auto [slab, tap] = p.loads_per_slab.Divide(share.first_step * p.loads_per_step);
  const Position<3> reach = ReachOf<3>(tap, p.geometry);
  const TermCounter first_term = {share.channels.first_in + slab * p.slab_channels,
                                  {reach.at[0], reach.at[1], reach.at[2]}};
  InputCursor cursor(p.input_stages);
  for (int tile = blockIdx.z; tile < p.tiles; tile += gridDim.z) {
    int4 corners[kMostSubtiles];
#pragma unroll
    for (int i = 0; i < kMostSubtiles; ++i) {
      // A subtile beyond the output repeats the last one, and is not stored.
      if (i > 0 && i >= p.subtiles_per_tile) break;
      corners[i] = InputCorner(p, min(FirstSubtile(p, tile) + i, p.subtiles - 1));
    }
    TermCounter term = first_term;
#pragma unroll 1
    for (int step = share.first_step; step < share.end_step; ++step) {
      cursor.Claim();
      uint32_t to = cursor.address();
      if (step == share.first_step && tile == blockIdx.z) WaitForEarlierKernels();
#pragma unroll 1
      for (int load = 0; load < p.loads_per_step; ++load, term.Advance(p)) {
        const ushort3 shift = make_ushort3(term.tap[0], term.tap[1], term.tap[2]);
#pragma unroll
        for (int i = 0; i < kMostSubtiles; ++i, to += p.subtile_units * 16) {
          if (i > 0 && i >= p.subtiles_per_tile) break;
          if (p.load <= Load::kHalo) {
            LoadBox(to, map, cursor.full(), term.channel, corners[i]);
          } else if (p.load == Load::kIm2col2d) {
            LoadIm2col2d(to, map, cursor.full(), term.channel, corners[i], shift);
          } else {
            LoadIm2col3d(to, map, cursor.full(), term.channel, corners[i], shift);
          }
        }
      }
      cursor.Advance();
    }
  }
}

// Run by one thread.
template <WgmmaTile kTile>
__device__ __forceinline__ void LoadWeights(const CUtensorMap* map, const WgmmaParams& p,
                                            const Share& share) {
  // Only the first block of a split sum starts from the bias.
  const int bias_row = blockIdx.x == 0 ? share.channels.first_row : p.sections.Rows();
  constexpr int kBiasBytes = BiasOfRow(kTile.channels) * sizeof(float);
  ArriveExpecting(BarrierAt(kBiasFull), kBiasBytes);
  LoadBytes(SharedAddress(wgmma_shared) + kBiasOffset, p.epilogue.bias + BiasOfRow(bias_row),
            kBiasBytes, BarrierAt(kBiasFull));

  constexpr int kPlanes = kTile.is_half ? 1 : 2;
  WeightCursor cursor(p.weight_stages);
  for (int tile = blockIdx.z; tile < p.tiles; tile += gridDim.z) {
#pragma unroll 1
    for (int term = share.first_step * p.terms_per_step; term < share.end_step * p.terms_per_step;
         term += p.terms_per_weight_stage) {
      cursor.Claim();
      LoadBox(cursor.address(), map, cursor.full(), 0, share.channels.first_row, term * kPlanes);
      cursor.Advance();
    }
    if (!p.weight_stages.refilled) return;  // They stay, for all tiles.
  }
}

}  // namespace convlane::cuda::conv
