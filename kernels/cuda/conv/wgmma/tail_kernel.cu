// The Hopper kernel with a tail, in a file of its own so that the two compile side by side.
#include <array>

#include "kernels/cuda/common/kernel_table.cuh"
#include "kernels/cuda/conv/wgmma/kernel.cuh"

namespace convlane::cuda::conv {

WgmmaKernel WgmmaTailKernelFor(int tile_index, Ending ending) {
  return KernelInRow<std::size(kWgmmaTiles)>(tile_index, [&](auto tile) {
    constexpr int kEndings = static_cast<int>(Ending::kOtherActivation);
    return KernelInRow<kEndings>(static_cast<int>(ending), [](auto row) -> WgmmaKernel {
      constexpr int kIndex = decltype(tile)::value;
      if constexpr (kWgmmaTiles[kIndex].TakesTail()) {
        return &WgmmaConv<kIndex, static_cast<Ending>(decltype(row)::value), Extra::kTail>;
      } else {
        return nullptr;
      }
    });
  });
}

}  // namespace convlane::cuda::conv
