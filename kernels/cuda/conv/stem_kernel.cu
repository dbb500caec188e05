// 2-D convolution of up to four channels in FP16 with FP32 sums: on mma.sync from sm_75 on, or on
// wgmma, whose warps share their reads of the weights.
// Tile:   16x16 pixels by all output channels, 32 or 64 at a time; a warp has two rows of it. A
// block
//         walks over tiles, with the next one's input on its way to registers.
// Path:   the patch, in any layout and as FP32 or FP16 -> shared, 8 bytes a pixel -> each thread
//         reads one tap's pixel as its part of the product. So a network's input needs no pass of
//         its own to become channels-last FP16.
// Order:  weights load before the wait for earlier kernels.
// Limits: see StemRefusal.
#include "kernels/cuda/conv/epilogue.cuh"
#include "kernels/cuda/conv/stem_kernel.h"
#include "kernels/cuda/ptx/basic.cuh"
#include "kernels/cuda/ptx/hopper.cuh"

namespace convlane::cuda::conv {
namespace {

extern __shared__ __align__(128) char shared[];

__device__ __forceinline__ char* Packed() { return shared + 2 * kStemPatchBytes; }

__device__ __forceinline__ int* TapShifts(const StemParams& p) {
  return reinterpret_cast<int*>(Packed() + p.shifts_offset);
}

// A packed row has a step's four taps side by side. wgmma wants [step, half of a pixel, row, tap].
template <bool kForGroups>
__device__ __forceinline__ void LoadConstants(const StemParams& p) {
  const int rows = p.sections.packed_rows;
#pragma unroll 4
  for (int i = threadIdx.x; i < p.shifts_offset / 16; i += kStemThreads) {
    const uint4 words = i < p.packed_bytes / 16 ? static_cast<const uint4*>(p.packed)[i] : uint4{};
    const int taps = i - p.weights_offset / 16;  // Counts pairs of them.
    if (!kForGroups || taps < 0) {
      reinterpret_cast<uint4*>(Packed())[i] = words;
    } else {
      uint2* to = reinterpret_cast<uint2*>(Packed() + p.weights_offset) + taps +
                  taps / (2 * rows) * 2 * rows;
      to[0] = {words.x, words.z};
      to[2 * rows] = {words.y, words.w};
    }
  }
  if constexpr (kForGroups) PublishToProducts();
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
      StoreFour(patch + (threadIdx.x + i * kStemThreads) * kStemPixelBytes, DType::kFloat16, pixel);
    }
  }

 private:
  static constexpr int kPixels = kStemMostPixels / kStemThreads;

  const StemParams& p_;
  int columns_[kPixels];
  int rows_[kPixels];
  T values_[kPixels][kStemChannels];
};

// A warp's two rows of a tile.
class WarpRows {
 public:
  __device__ __forceinline__ WarpRows(const StemParams& p, const char* patch, const Origin& origin)
      : p_(p),
        origin_(origin),
        column_bytes_(p.geometry.axes[0].stride * kStemPixelBytes),
        row_bytes_(p.geometry.axes[1].stride * p.patch_width.value() * kStemPixelBytes),
        windows_(patch + FirstRow() * row_bytes_ + RowOf(0) * column_bytes_) {}

  __device__ __forceinline__ void ComputeAlone() const {
    using Tile = WarpTile<2, 1>;
#pragma unroll 1
    for (int first = 0; first < p_.sections.packed_rows; first += kChunkChannels) {
      Tile::Sums sums;
      Tile::Start(sums, Bias(first));
      const uint2* weights = reinterpret_cast<const uint2*>(Packed() + p_.weights_offset) +
                             first * kStemStepTaps + threadIdx.x % 32;
#pragma unroll 3
      for (int step = 0; step < p_.steps;
           ++step, weights += p_.sections.packed_rows * kStemStepTaps) {
        uint2 b[4];
#pragma unroll
        for (int i = 0; i < 4; ++i) b[i] = weights[i * 32];
#pragma unroll
        for (int row = 0; row < 2; ++row) {
          uint32_t a[4];
          LoadOperand(a, row, step);
#pragma unroll
          for (int i = 0; i < 4; ++i) WarpMultiply(sums[row] + 4 * i, a, b[i].x, b[i].y);
        }
      }
      Finish<Tile>(sums, first, 0);
    }
  }

  template <int kChannels>
  __device__ __forceinline__ void ComputeInGroup() const {
    using Tile = WarpTile<1, kChannels / kChunkChannels>;
    const int rows = p_.sections.packed_rows;
    const uint32_t weights = (SharedAddress(Packed()) + p_.weights_offset) / 16;
#pragma unroll 1
    for (int pass = 0; pass < 2 * rows / kChannels; ++pass) {
      const int first = pass / 2 * kChannels;
      typename Tile::Sums sums;
      Tile::Start(sums, Bias(first));
#pragma unroll 1
      for (int step = 0; step < p_.steps; step += kStemBurstSteps) {
        uint32_t a[kStemBurstSteps][4];
#pragma unroll
        for (int i = 0; i < kStemBurstSteps; ++i) LoadOperand(a[i], pass % 2, step + i);
        PinAll(a), PinAll(sums);
        BeginProducts();
#pragma unroll
        for (int i = 0; i < kStemBurstSteps; ++i) {
          GroupMultiplyHeld(sums[0], a[i],
                            Unswizzled(weights + first + 2 * (step + i) * rows, rows));
        }
        CommitProducts();
        WaitForProducts<0>();
        PinAll(sums);
      }
      Finish<Tile>(sums, first, pass % 2);
    }
  }

 private:
  static __device__ __forceinline__ int FirstRow() { return threadIdx.x / 32 * 2; }

  static __device__ __forceinline__ const float* Bias(int first_channel) {
    return reinterpret_cast<const float*>(Packed()) + BiasOfRow(first_channel);
  }

  __device__ __forceinline__ void LoadOperand(uint32_t (&a)[4], int row, int step) const {
    const char* tap =
        windows_ + row * row_bytes_ + TapShifts(p_)[step * kStemStepTaps + threadIdx.x % 4];
    const uint2 near = *reinterpret_cast<const uint2*>(tap);
    const uint2 far = *reinterpret_cast<const uint2*>(tap + 8 * column_bytes_);
    a[0] = near.x, a[1] = far.x, a[2] = near.y, a[3] = far.y;
  }

  template <class Tile>
  __device__ __forceinline__ void Finish(typename Tile::Sums& sums, int first_channel,
                                         int row) const {
    const int width = p_.geometry.axes[0].out.value();
    const Tile output(p_.epilogue,
                      {.first_out = first_channel, .end_out = p_.sections.out_channels},
                      [&](int slice, int half) {
                        const int x = origin_.x + RowOf(half);
                        const int y = origin_.y + FirstRow() + row + slice;
                        const bool inside = x < width && y < p_.geometry.axes[1].out.value();
                        return Place{origin_.image, inside ? y * width + x : -1};
                      });
    output.template FinishWithoutResidual<false>(sums, nullptr);
  }

  const StemParams& p_;
  const Origin& origin_;
  int column_bytes_;
  int row_bytes_;
  const char* windows_;
};

template <class T, int kGroupChannels>
__device__ __forceinline__ void RunBlock(const StemParams& p) {
  PatchPart<T> part(p);
  Origin next = OriginOf(p, blockIdx.x);
  LoadConstants<(kGroupChannels > 0)>(p);
  AwaitInputs();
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
    if constexpr (kGroupChannels > 0) {
      WarpRows(p, patch, origin).ComputeInGroup<kGroupChannels>();
    } else {
      WarpRows(p, patch, origin).ComputeAlone();
    }
  }
}

template <class T, int kGroupChannels>
__global__ void __launch_bounds__(kStemThreads, StemBlocksPerMultiprocessor(kGroupChannels))
    StemConv(const __grid_constant__ StemParams p) {
  if constexpr (kGroupChannels == 0 || kHasWgmma) {
    RunBlock<T, kGroupChannels>(p);
  } else {
    __trap();
  }
}

template <class T>
StemKernel KernelFor(int group_channels) {
  if (group_channels == 0) return &StemConv<T, 0>;
  return group_channels == 32 ? &StemConv<T, 32> : &StemConv<T, 64>;
}

}  // namespace

StemKernel StemKernelFor(DType input_dtype, int group_channels) {
  return input_dtype == DType::kFloat16 ? KernelFor<__half>(group_channels)
                                        : KernelFor<float>(group_channels);
}

}  // namespace convlane::cuda::conv
