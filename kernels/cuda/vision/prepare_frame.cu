// Resizes, pads and normalises frames of any size and format, with no antialiasing. sm_75 and up.
// Tile:   64x16 pixels of one frame's result; a thread does four rows of one column.
// Path:   frame -> L1 -> registers -> result. A thread's loads are all in flight before it stores.
// Limits: at most 65,535 frames.

#include "kernels/cuda/ptx/basic.cuh"
#include "kernels/cuda/vision/store_pixel.cuh"
#include "kernels/ops/vision/frame_formulas.h"

namespace convlane::cuda {
namespace {

using Params = PrepareFrameParams;
constexpr int kRows = Params::kRowsPerThread;
constexpr int kThreads = Params::kThreadsAcross * Params::kThreadsDown;

template <bool kWarps>
__global__ void __launch_bounds__(kThreads) PrepareFrames(const __grid_constant__ Params p) {
  AwaitInputs();
  const int x = static_cast<int>(blockIdx.x * Params::kThreadsAcross + threadIdx.x);
  const int top = static_cast<int>(blockIdx.y * Params::kThreadsDown + threadIdx.y) * kRows;
  if (x >= p.op.width) return;

  Pixel pixels[kRows];
#pragma unroll
  for (Pixel& pixel : pixels) pixel = Padding(p.op);

  const FrameRow frame = p.table[blockIdx.z];
  const AxisPlacement& down = frame.placement.y;
  const Taps columns = TapsAt(x, frame.placement.x, frame.format.width);
  // One test, for a branch for each axis would put the table's loads one after another.
  const AxisPlacement& across = frame.placement.x;
  if (min(min(x + 1 - across.begin, across.end - x),
          min(top + kRows - down.begin, down.end - top)) > 0) {
    const float unit = LevelUnit(frame.format);
    VisitSampler(frame, kWarps, [&](const auto& sample) {
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        const Taps rows = TapsAt(top + i, down, frame.format.height);
        Pixel pixel =
            kWarps ? Warped(p.op, frame, sample, x, top + i, unit) : sample(columns, rows);
        pixel = Normalised(p.op, pixel, unit);
#pragma unroll
        for (int c = 0; c < 3; ++c) pixels[i][c] = rows.is_padding ? pixels[i][c] : pixel[c];
      }
    });
  }

  VisitResult(p, x, top, [&](auto* to) {
#pragma unroll
    for (int i = 0; i < kRows; ++i, to += p.row_stride) {
      if (top + i >= p.op.height) return;
      StorePixel(p, to, pixels[i]);
    }
  });
}

}  // namespace

PrepareFrameKernel GetPrepareFrameKernel(bool warps) {
  return warps ? PrepareFrames<true> : PrepareFrames<false>;
}

}  // namespace convlane::cuda
