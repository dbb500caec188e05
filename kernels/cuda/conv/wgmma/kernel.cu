// The Hopper kernel for each tile and ending.
#include <array>

#include "kernels/cuda/common/kernel_table.cuh"
#include "kernels/cuda/conv/wgmma/kernel.cuh"

namespace convlane::cuda::conv {

WgmmaKernel WgmmaKernelFor(int tile_index, Ending ending) {
  return KernelInRow<std::size(kWgmmaTiles)>(tile_index, [&](auto tile) {
    constexpr int kEndings = static_cast<int>(Ending::kScattered) + 1;
    return KernelInRow<kEndings>(static_cast<int>(ending), [](auto row) {
      constexpr int kIndex = decltype(tile)::value;
      constexpr auto kEnding = static_cast<Ending>(decltype(row)::value);
      return &WgmmaConv < kIndex,
             kWgmmaTiles[kIndex].dtype == DType::kFloat16 && IsQuick(kEnding) ? kEnding
                                                                              : Ending::kVectors,
             Extra::kNone > ;
    });
  });
}

}  // namespace convlane::cuda::conv
