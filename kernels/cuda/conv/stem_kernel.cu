// 2-D convolution of up to four channels on mma.sync: FP16 with FP32 sums. sm_75 and up.
// Tile:   16x16 pixels by all output channels, 32 at a time; a warp has two rows of it. A block
//         walks over tiles, with the next one's input on its way to registers.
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

extern __shared__ __align__(16) char shared[];

__device__ __forceinline__ char* Packed() { return shared + 2 * kStemPatchBytes; }

__device__ __forceinline__ int* TapShifts(const StemParams& p) {
  return reinterpret_cast<int*>(Packed() + p.packed_bytes);
}

__device__ __forceinline__ void LoadConstants(const StemParams& p) {
#pragma unroll 4
  for (int i = threadIdx.x; i < p.packed_bytes / 16; i += kStemThreads) {
    reinterpret_cast<uint4*>(Packed())[i] = static_cast<const uint4*>(p.packed)[i];
  }
  for (int tap = threadIdx.x; tap < p.steps * kStemStepTaps; tap += kStemThreads) {
    // Padding taps have zero weights, and read a pixel that the window holds anyway.
    const Position<2> reach = ReachOf<2>(tap < p.geometry.taps ? tap : 0, p.geometry);
    TapShifts(p)[tap] = (reach.at[1] * p.patch_width.value() + reach.at[0]) * kStemPixelBytes;
  }
}

// A tile's first output pixel.
struct Origin {
  int image;
  int x;
  int y;
};

__device__ __forceinline__ Origin OriginOf(const StemParams& p, int tile) {
  const auto [rest, across] = p.tiles_across.Divide(tile);
  const auto [image, down] = p.tiles_down.Divide(rest);
  return {image, across * kStemSide, down * kStemSide};
}

// One thread's pixels of a patch.
template <class T>
class PatchPart {
 public:
  __device__ __forceinline__ explicit PatchPart(const StemParams& p) : p_(p) {
#pragma unroll
    for (int i = 0; i < kPixels; ++i) {
      const int index = threadIdx.x + i * kStemThreads;
      const auto [row, column] = p.patch_width.Divide(index);
      columns_[i] = column;
      rows_[i] = index < p.patch_pixels ? row : INT32_MIN;
    }
  }

  __device__ __forceinline__ void Fetch(const Origin& origin) {
    const Axis& across = p_.geometry.axes[0];
    const Axis& down = p_.geometry.axes[1];
    const int left = origin.x * across.stride - across.pad;
    const int top = origin.y * down.stride - down.pad;
    const T* image = static_cast<const T*>(p_.input) + origin.image * p_.geometry.image_step;
#pragma unroll
    for (int i = 0; i < kPixels; ++i) {
      const unsigned x = left + columns_[i];
      const unsigned y = static_cast<unsigned>(top) + rows_[i];
      const bool inside = x < across.in && y < down.in;
      const auto offset =
          static_cast<int>(y * static_cast<int>(down.step) + x * static_cast<int>(across.step));
#pragma unroll
      for (int c = 0; c < kStemChannels; ++c) {
        const T* plane = image + c * p_.geometry.channel_step;
        values_[i][c] = inside && c < p_.sections.in_channels ? plane[offset] : T{};
      }
    }
  }

  __device__ __forceinline__ void Land(char* patch) const {
#pragma unroll
    for (int i = 0; i < kPixels; ++i) {
      const float pixel[] = {values_[i][0], values_[i][1], values_[i][2], values_[i][3]};
      StoreFour(patch + (threadIdx.x + i * kStemThreads) * kStemPixelBytes, true, pixel);
    }
  }

 private:
  static constexpr int kPixels = kStemMostPixels / kStemThreads;

  const StemParams& p_;
  int columns_[kPixels];
  int rows_[kPixels];
  T values_[kPixels][kStemChannels];
};

__device__ __forceinline__ void ComputeTile(const StemParams& p, const char* patch,
                                            const Origin& origin) {
  const Axis& across = p.geometry.axes[0];
  const Axis& down = p.geometry.axes[1];
  const int warp = threadIdx.x / 32;
  const int lane = threadIdx.x % 32;
  const int column_bytes = across.stride * kStemPixelBytes;
  const int row_bytes = down.stride * p.patch_width.value() * kStemPixelBytes;
  const char* windows = patch + 2 * warp * row_bytes + lane / 4 * column_bytes;

#pragma unroll 1
  for (int first = 0; first < p.sections.packed_rows; first += kChunkChannels) {
    using Tile = WarpTile<2, 1>;
    Tile::Sums sums;
    Tile::Start(sums, reinterpret_cast<const float*>(Packed()) + BiasOfRow(first));
    const uint2* weights =
        reinterpret_cast<const uint2*>(Packed() + p.weights_offset) + first * kStemStepTaps + lane;
#pragma unroll 3
    for (int step = 0; step < p.steps; ++step, weights += p.sections.packed_rows * kStemStepTaps) {
      const char* tap = windows + TapShifts(p)[step * kStemStepTaps + lane % 4];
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
          WarpMultiply(sums[slice] + 4 * i, {near.x, far.x, near.y, far.y}, b[i].x, b[i].y);
        }
      }
    }
    const Tile output(p.epilogue, {.first_out = first, .end_out = p.sections.out_channels},
                      [&](int slice, int half) {
                        const int x = origin.x + RowOf(half);
                        const int y = origin.y + 2 * warp + slice;
                        const bool inside = x < across.out.value() && y < down.out.value();
                        return Place{origin.image, inside ? y * across.out.value() + x : -1};
                      });
    output.FinishWithoutResidual<false>(sums, nullptr);
  }
}

template <class T>
__global__ void __launch_bounds__(kStemThreads, kStemBlocksPerMultiprocessor)
    StemConv(const __grid_constant__ StemParams p) {
  PatchPart<T> part(p);
  Origin next = OriginOf(p, blockIdx.x);
  LoadConstants(p);
  WaitForEarlierKernels();
  ReleaseNextKernel();
  part.Fetch(next);
#pragma unroll 1
  for (int tile = blockIdx.x, side = 0; tile < p.tiles; tile += gridDim.x, side ^= 1) {
    // With two patches, one barrier a tile also keeps this one from landing on its readers.
    char* patch = shared + side * kStemPatchBytes;
    part.Land(patch);
    __syncthreads();
    const Origin origin = next;
    next = OriginOf(p, tile + gridDim.x);
    if (tile + gridDim.x < p.tiles) part.Fetch(next);
    ComputeTile(p, patch, origin);
  }
}

}  // namespace

StemKernel StemKernelFor(bool input_is_half) {
  return input_is_half ? &StemConv<__half> : &StemConv<float>;
}

}  // namespace convlane::cuda::conv
