// Implicit-GEMM convolution on wgmma and TMA: FP16 with FP32 sums, or FP32 as three TF32 products.
// sm_90a.
// Block:  one warp loads input, one loads weights, one or two warpgroups compute. It keeps one tile
//         of channels and walks over tiles of pixels. A cluster may split one tile's sum.
// Path:   input -TMA-> shared -> wgmma -> registers -> epilogue -> output. With a halo, a tap is
//         the same patch with its descriptor shifted; the swizzle follows absolute addresses.
// Fusion: a second input may continue the sum (a projection shortcut), and a 1x1 convolution may
//         follow on the results, in registers (a tail). A layer normalisation may come first:
//         see row_moments.cuh.
// Order:  weights load before the wait for earlier kernels; the input only after it.
// Limits: see WgmmaRefusal.
#pragma once

#include "kernels/cuda/conv/wgmma/kernel.h"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#include "kernels/cuda/conv/wgmma/compute.cuh"
#include "kernels/cuda/conv/wgmma/load.cuh"
#endif

namespace convlane::cuda::conv {

template <int kIndex, Ending kEnding, Extra kExtra>
__global__ void __launch_bounds__(kWgmmaTiles[kIndex].Threads(2),
                                  kWgmmaTiles[kIndex].IsSmall() ? 2 : 1)
    WgmmaConv(const __grid_constant__ WgmmaArguments arguments) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  constexpr WgmmaTile kTile = kWgmmaTiles[kIndex];
  const WgmmaParams& p = arguments.params;
  const int warp = __shfl_sync(~0U, threadIdx.x / 32, 0);  // Known to be uniform, this way.
  if (warp < 2 && ElectOne()) PrefetchTensorMap(warp == 0 ? &arguments.input : &arguments.weights);
  const SharedMemory memory;
  SetUpBarriers(p, memory, warp, 4 * kTile.channels / kChunkChannels);
  const Share share(p, memory, kTile.channels);
  const int loader = warp - 4 * p.warpgroups;
  if (loader >= 0) {
    if constexpr (kTile.IsLarge()) ShrinkRegisters<40>();
    if (loader == 0) {
      if (ElectOne()) LoadInput<kTile>(arguments, share);
    } else if (loader == 1) {
      if (ElectOne()) LoadWeights<kTile, kExtra == Extra::kTail>(arguments, share);
    }
  } else {
    if constexpr (kTile.IsLarge()) GrowRegisters<232>();
    Computer<kTile, kEnding, kExtra>(arguments, share, warp).Run();
  }
#else
  __trap();
#endif
}

}  // namespace convlane::cuda::conv
