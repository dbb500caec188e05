// The Hopper kernel's loading threads.
#pragma once

#include "kernels/cuda/conv/wgmma/block.cuh"

namespace convlane::cuda::conv {

// Where a subtile's first window starts in the input, as x, y, z, image.
template <int kAxes>
__device__ __forceinline__ int4 FirstCorner(const WgmmaParams& p, int subtile) {
  const Place place = PlaceOf(subtile * kSubtilePixels, p.geometry);
  const Position<kAxes> corner = CornerOf<kAxes>(place, p.geometry);
  return {corner.at[0], corner.at[1], corner.at[kAxes - 1], place.image};
}

// Each kind of load is a class with the same three steps, so that the loop has no choices to make:
// on one thread, a few branches cost more than a small term's products.

template <bool kShortcut>
class RowLoads {
 public:
  __device__ __forceinline__ RowLoads(const WgmmaParams& p, const Share& share)
      : p_(p),
        first_channel_(share.channels.first_in +
                       share.first_step * p.terms_per_step * p.slab_channels) {}

  __device__ __forceinline__ void StartTile(int first_subtile) {
    pixel_ = first_subtile * kSubtilePixels;
    if constexpr (kShortcut) corner_ = FirstCorner<2>(p_, first_subtile);
    channel_ = first_channel_;
  }

  __device__ __forceinline__ void LoadStep(const WgmmaArguments& maps, uint32_t to,
                                           uint32_t barrier) {
    int terms = p_.terms_per_step;
#pragma unroll 1
    do {
      const int beyond = channel_ - p_.first_shortcut_channel;
      if (kShortcut && beyond >= 0) {
        LoadIm2col2d(to, &maps.shortcut, barrier, beyond, corner_, {});
      } else {
        LoadBox(to, &maps.input, barrier, channel_, pixel_);
      }
      to += p_.term_units * 16;
      channel_ += p_.slab_channels;
    } while (--terms > 0);
  }

 private:
  const WgmmaParams& p_;
  int first_channel_;
  int pixel_;
  int4 corner_;
  int channel_;
};

template <int kMostSubtiles>
class HaloLoads {
 public:
  __device__ __forceinline__ HaloLoads(const WgmmaParams& p, const Share& share)
      : p_(p), first_channel_(share.channels.first_in + share.first_step * p.slab_channels) {}

  __device__ __forceinline__ void StartTile(int first_subtile) {
#pragma unroll
    for (int i = 0; i < kMostSubtiles; ++i) {
      // A subtile beyond the output repeats the last one, and is not stored.
      corners_[i] = PatchAt(p_, min(first_subtile + i, p_.subtiles - 1));
      corners_[i].x -= p_.geometry.axes[0].pad;
      corners_[i].y -= p_.geometry.axes[1].pad;
    }
    channel_ = first_channel_;
  }

  __device__ __forceinline__ void LoadStep(const WgmmaArguments& maps, uint32_t to,
                                           uint32_t barrier) {
#pragma unroll
    for (int i = 0; i < kMostSubtiles; ++i) {
      if (i > 0 && i >= p_.subtiles_per_tile) break;
      LoadBox(to + i * p_.subtile_units * 16, &maps.input, barrier, channel_, corners_[i]);
    }
    channel_ += p_.slab_channels;
  }

 private:
  const WgmmaParams& p_;
  int first_channel_;
  int4 corners_[kMostSubtiles];
  int channel_;
};

template <int kAxes>
class Im2colLoads {
 public:
  __device__ __forceinline__ Im2colLoads(const WgmmaParams& p, const Share& share) : p_(p) {
    const auto [slab, tap] = p.taps.Divide(share.first_step * p.terms_per_step);
    first_channel_ = share.channels.first_in + slab * p.slab_channels;
    first_tap_ = ReachOf<kAxes>(tap, p.geometry);
  }

  __device__ __forceinline__ void StartTile(int first_subtile) {
    corner_ = FirstCorner<kAxes>(p_, first_subtile);
    channel_ = first_channel_;
    tap_ = first_tap_;
  }

  __device__ __forceinline__ void LoadStep(const WgmmaArguments& maps, uint32_t to,
                                           uint32_t barrier) {
    int terms = p_.terms_per_step;
#pragma unroll 1
    do {
      const ushort3 shift = make_ushort3(tap_.at[0], tap_.at[1], tap_.at[kAxes - 1]);
      if constexpr (kAxes == 2) LoadIm2col2d(to, &maps.input, barrier, channel_, corner_, shift);
      if constexpr (kAxes == 3) LoadIm2col3d(to, &maps.input, barrier, channel_, corner_, shift);
      to += p_.term_units * 16;
      bool carry = true;
#pragma unroll
      for (int i = 0; i < kAxes; ++i) {
        const Axis& axis = p_.geometry.axes[i];
        const int next = tap_.at[i] + (carry ? axis.dilation : 0);
        carry = next == axis.taps.value() * axis.dilation;
        tap_.at[i] = carry ? 0 : next;
      }
      channel_ += carry ? p_.slab_channels : 0;
    } while (--terms > 0);
  }

 private:
  const WgmmaParams& p_;
  int first_channel_;
  Position<kAxes> first_tap_;
  int4 corner_;
  int channel_;
  Position<kAxes> tap_;
};

template <class Loads>
__device__ __forceinline__ void LoadInputBy(const WgmmaArguments& arguments, const Share& share) {
  const WgmmaParams& p = arguments.params;
  Loads loads(p, share);
  InputCursor cursor(p.input_stages, share.memory);
  int tile = blockIdx.z;
  int steps = share.end_step - share.first_step;
  loads.StartTile(FirstSubtile(p, tile));
  cursor.Claim();
#pragma unroll 1
  for (uint32_t to = cursor.address();; to = cursor.address()) {
    WaitForEarlierKernels();  // Free after the first time, and here nothing is left to follow it.
    loads.LoadStep(arguments, to, cursor.full());
    cursor.Advance();
    if (--steps == 0) {
      tile += gridDim.z;
      if (tile >= p.tiles) return;
      steps = share.end_step - share.first_step;
      loads.StartTile(FirstSubtile(p, tile));
    }
    cursor.Claim();
  }
}

// Run by one thread.
template <WgmmaTile kTile>
__device__ __forceinline__ void LoadInput(const WgmmaArguments& arguments, const Share& share) {
  const Load load = arguments.params.load;
  if (load == Load::kRows) return LoadInputBy<RowLoads<false>>(arguments, share);
  if (load == Load::kHalo) return LoadInputBy<HaloLoads<2 * kTile.subtiles>>(arguments, share);
  if (load == Load::kIm2col2d) return LoadInputBy<Im2colLoads<2>>(arguments, share);
  if (load == Load::kIm2col3d) return LoadInputBy<Im2colLoads<3>>(arguments, share);
  PrefetchTensorMap(&arguments.shortcut);
  LoadInputBy<RowLoads<true>>(arguments, share);
}

// Run by one thread.
template <WgmmaTile kTile, bool kTail>
__device__ __forceinline__ void LoadWeights(const WgmmaArguments& arguments, const Share& share) {
  const WgmmaParams& p = arguments.params;
  // Only the first block of a split sum starts from the bias.
  const int bias_row = blockIdx.x == 0 ? share.channels.first_row : p.sections.Rows();
  const uint32_t bias_full = share.memory.Barrier(kBiasFull);
  ArriveExpecting(bias_full, BiasBytes(kTile) + (kTail ? arguments.tail.bytes : 0));
  LoadBytes(share.memory.address + kBiasOffset, p.epilogue.bias + BiasOfRow(bias_row),
            BiasBytes(kTile), bias_full);
  if constexpr (kTail) {
    LoadBytes(share.memory.address + TailOffset(kTile), arguments.tail.epilogue.bias,
              arguments.tail.bytes, bias_full);
  }

  constexpr int kPlanes = kTile.dtype == DType::kFloat32 ? 2 : 1;
  WeightCursor cursor(p.weight_stages, share.memory);
  for (int tile = blockIdx.z; tile < p.tiles; tile += gridDim.z) {
#pragma unroll 1
    for (int term = share.first_step * p.terms_per_step; term < share.end_step * p.terms_per_step;
         term += p.terms_per_weight_stage) {
      cursor.Claim();
      LoadBox(cursor.address(), &arguments.weights, cursor.full(), 0, share.channels.first_row,
              term * kPlanes);
      cursor.Advance();
    }
    if (!p.weight_stages.refilled) return;  // They stay, for all tiles.
  }
}

}  // namespace convlane::cuda::conv
