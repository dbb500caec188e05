// Guesses the stretches of several JPEG scans: a block for each scan, a thread for each stretch.
// More blocks would finish no sooner, and keep more multiprocessors from the network.
#include "media/nvjpeg/guess.h"

namespace convlane::nvjpeg {
namespace {

__global__ void __launch_bounds__(JpegWalk::kStretches)
    Guess(const __grid_constant__ GuessParams params) {
  const JpegWalk walk = params.walks[blockIdx.x];
  for (auto i = static_cast<int>(threadIdx.x); i < walk.stretch_count; i += JpegWalk::kStretches) {
    walk.stretches[i] = walk.Guess(walk.stretches[i]);
  }
}

}  // namespace

auto GuessKernel() -> void (*)(GuessParams) { return Guess; }

}  // namespace convlane::nvjpeg
