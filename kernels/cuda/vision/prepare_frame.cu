// Resizes, pads and normalises frames of any size and format. sm_75 and up.
// Tile:   64x16 pixels of one frame's result; a thread does four rows of one column.
// Path:   frame -> L1 -> registers -> result. A thread's loads are all in flight before it stores.
// Limits: at most 65,535 frames.

#include <cuda_fp16.h>

#include "kernels/cuda/ptx.cuh"
#include "kernels/cuda/vision/kernels.h"
#include "kernels/ops/frame_formulas.h"

namespace convlane::cuda {
namespace {

using Params = PrepareFrameParams;
constexpr int kRows = Params::kRowsPerThread;
constexpr int kThreads = Params::kThreadsAcross * Params::kThreadsDown;

template <class T>
__device__ void StoreColumn(const Params& p, int x, int top, const Pixel (&pixels)[kRows]) {
  T* to = static_cast<T*>(p.result) + blockIdx.z * p.frame_stride + top * p.row_stride +
          x * p.column_stride;
#pragma unroll
  for (int i = 0; i < kRows; ++i, to += p.row_stride) {
    if (top + i >= p.op.height) return;
    to[0] = static_cast<T>(pixels[i][0]);
    if (p.op.channels() == 1) continue;
    to[p.channel_stride] = static_cast<T>(pixels[i][1]);
    to[2 * p.channel_stride] = static_cast<T>(pixels[i][2]);
  }
}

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
  if (!columns.is_padding && top + kRows > down.begin && top < down.end) {
    const float unit = LevelUnit(frame.format);
    VisitSampler(frame, [&](const auto& sample) {
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        const Taps rows = TapsAt(top + i, down, frame.format.height);
        const Pixel pixel = Normalised(p.op, sample(columns, rows), unit);
#pragma unroll
        for (int c = 0; c < 3; ++c) pixels[i][c] = rows.is_padding ? pixels[i][c] : pixel[c];
      }
    });
  }

  if (p.is_half) {
    StoreColumn<__half>(p, x, top, pixels);
  } else {
    StoreColumn<float>(p, x, top, pixels);
  }
}

}  // namespace

PrepareFrameKernel GetPrepareFrameKernel() { return PrepareFrames; }

}  // namespace convlane::cuda
