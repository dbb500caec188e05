// 2-D convolution of up to four channels on mma.sync: FP16 with FP32 sums. sm_75 and up.
// Tile:   16x16 pixels by all output channels, 32 at a time; a warp has two rows of it.
// Path:   the patch, in any layout and as FP32 or FP16 -> shared, 8 bytes a pixel -> each thread
//         reads one tap's pixel as its part of the product. So a network's input needs no pass of
//         its own to become channels-last FP16.
// Order:  weights load before the wait for earlier kernels.
// Limits: see StemRefusal.
#include "kernels/cuda/conv/epilogue.cuh"
#include "kernels/cuda/conv/stem_kernel.h"
#include "kernels/cuda/ptx.cuh"

namespace convlane::cuda::conv {
namespace {

constexpr int kPixelsInFlight = 6;  // A thread. Covers a 7x7 stride-2 patch in one pass.

extern __shared__ __align__(16) char shared[];

__device__ __forceinline__ void LoadConstants(const StemParams& p) {
  const int vectors = p.steps * p.sections.packed_rows / kChunkChannels * kStemStepBytes / 16;
  for (int i = threadIdx.x; i < vectors; i += kStemThreads) {
    reinterpret_cast<uint4*>(shared)[i] = static_cast<const uint4*>(p.weights)[i];
  }
  for (int tap = threadIdx.x; tap < p.steps * kStemStepTaps; tap += kStemThreads) {
    // Padding taps have zero weights, and read a pixel that the window holds anyway.
    const Position<2> reach = ReachOf<2>(tap < p.geometry.taps ? tap : 0, p.geometry);
    reinterpret_cast<int*>(shared + p.shifts_offset)[tap] =
        (reach.at[1] * p.patch_width.value() + reach.at[0]) * kStemPixelBytes;
  }
}

template <class T>
__device__ __forceinline__ void LoadPatch(const StemParams& p, int image, int left, int top) {
  const Geometry& geometry = p.geometry;
  const T* input = static_cast<const T*>(p.input) + image * geometry.image_step;
  const auto x_step = static_cast<int>(geometry.axes[0].step);
  const auto y_step = static_cast<int>(geometry.axes[1].step);
  const auto channel_step = static_cast<int>(geometry.channel_step);
  for (int first = threadIdx.x; first < p.patch_pixels; first += kPixelsInFlight * kStemThreads) {
    T values[kPixelsInFlight][kStemChannels];
#pragma unroll
    for (int i = 0; i < kPixelsInFlight; ++i) {
      const int index = first + i * kStemThreads;
      const auto [row, column] = p.patch_width.Divide(index);
      const unsigned x = left + column;
      const unsigned y = top + row;
      const bool inside =
          index < p.patch_pixels && x < geometry.axes[0].in && y < geometry.axes[1].in;
      const auto offset = static_cast<int>(y * y_step + x * x_step);
#pragma unroll
      for (int c = 0; c < kStemChannels; ++c) {
        values[i][c] =
            inside && c < p.sections.in_channels ? input[offset + c * channel_step] : T{};
      }
    }
#pragma unroll
    for (int i = 0; i < kPixelsInFlight; ++i) {
      const int index = first + i * kStemThreads;
      const float pixel[] = {values[i][0], values[i][1], values[i][2], values[i][3]};
      if (index < p.patch_pixels) {
        StoreFour(shared + p.patch_offset + index * kStemPixelBytes, true, pixel);
      }
    }
  }
}

template <class T>
__global__ void __launch_bounds__(kStemThreads, 4) StemConv(const __grid_constant__ StemParams p) {
  const Axis& across = p.geometry.axes[0];
  const Axis& down = p.geometry.axes[1];
  const auto [rest, tile_x] = p.tiles_across.Divide(blockIdx.x);
  const auto [image, tile_y] = p.tiles_down.Divide(rest);
  const int left = tile_x * kStemSide;
  const int top = tile_y * kStemSide;
  LoadConstants(p);
  WaitForEarlierKernels();
  LoadPatch<T>(p, image, left * across.stride - across.pad, top * down.stride - down.pad);
  ReleaseNextKernel();
  __syncthreads();

  const int warp = threadIdx.x / 32;
  const int lane = threadIdx.x % 32;
  const int column_bytes = across.stride * kStemPixelBytes;
  const int row_bytes = down.stride * p.patch_width.value() * kStemPixelBytes;
  const char* windows = shared + p.patch_offset + 2 * warp * row_bytes + lane / 4 * column_bytes;
  const int* shifts = reinterpret_cast<const int*>(shared + p.shifts_offset) + lane % 4;

  for (int first = 0; first < p.sections.packed_rows; first += kChunkChannels) {
    const auto tile_of = [&, image = image](int slice) {
      return WarpTile<1, 1>(p.epilogue, {0, first, first, p.sections.out_channels},
                            [&](int, int row) {
                              const int x = left + row;
                              const int y = top + 2 * warp + slice;
                              const bool inside = x < across.out.value() && y < down.out.value();
                              return Place{image, inside ? y * across.out.value() + x : -1};
                            });
    };
    float sums[2][1][16];
    tile_of(0).Start(sums[0], true);
    tile_of(1).Start(sums[1], true);
    const uint2* weights = reinterpret_cast<const uint2*>(shared) + first * kStemStepTaps + lane;
#pragma unroll 2
    for (int step = 0; step < p.steps; ++step, weights += p.sections.packed_rows * kStemStepTaps) {
      const char* tap = windows + shifts[step * kStemStepTaps];
      uint2 b[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) b[i] = weights[i * 32];
#pragma unroll
      for (int slice = 0; slice < 2; ++slice) {
        const uint2 near = *reinterpret_cast<const uint2*>(tap + slice * row_bytes);
        const uint2 far =
            *reinterpret_cast<const uint2*>(tap + slice * row_bytes + 8 * column_bytes);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          WarpMultiply(sums[slice][0] + 4 * i, {near.x, far.x, near.y, far.y}, b[i].x, b[i].y);
        }
      }
    }
    tile_of(0).FinishQuick(sums[0], 0);
    tile_of(1).FinishQuick(sums[1], 0);
  }
}

}  // namespace

StemKernel StemKernelFor(bool input_is_half) {
  return input_is_half ? &StemConv<__half> : &StemConv<float>;
}

}  // namespace convlane::cuda::conv
