// The Hopper kernel after a layer normalisation, in a file of its own to compile beside the others.
#include "kernels/cuda/common/kernel_table.cuh"
#include "kernels/cuda/conv/wgmma/kernel.cuh"

namespace convlane::cuda::conv {

WgmmaKernel WgmmaNormalizingKernelFor(int tile_index, Ending ending) {
  return KernelInRow<std::size(kWgmmaTiles)>(tile_index, [&](auto tile) -> WgmmaKernel {
    constexpr int kIndex = decltype(tile)::value;
    if constexpr (kWgmmaTiles[kIndex].dtype == DType::kFloat16) {
      if (ending == Ending::kClip) return &WgmmaConv<kIndex, Ending::kClip, Extra::kNormalize>;
      if (ending == Ending::kSilu) return &WgmmaConv<kIndex, Ending::kSilu, Extra::kNormalize>;
      return &WgmmaConv<kIndex, Ending::kOtherActivation, Extra::kNormalize>;
    } else {
      return nullptr;
    }
  });
}

}  // namespace convlane::cuda::conv
