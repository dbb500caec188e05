// Guesses the stretches of several JPEG scans: a block for each scan, a thread for each stretch.
// More blocks would finish no sooner, and keep more multiprocessors from the network.
#include "kernels/cuda/vision/jpeg_guess.h"

namespace convlane::cuda {
namespace {

__global__ void __launch_bounds__(JpegWalk::kStretches)
    JpegGuess(const __grid_constant__ JpegGuessParams params) {
  const JpegWalk walk = params.walks[blockIdx.x];
  for (auto i = static_cast<int>(threadIdx.x); i < walk.stretch_count; i += JpegWalk::kStretches) {
    walk.stretches[i] = walk.Guess(walk.stretches[i]);
  }
}

}  // namespace

auto JpegGuessKernel() -> void (*)(JpegGuessParams) { return JpegGuess; }

}  // namespace convlane::cuda
