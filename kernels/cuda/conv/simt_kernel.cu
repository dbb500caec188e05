// Any convolution, in plain FP32 arithmetic. sm_75 and up.
// Tiled:  16 terms of a tile's windows and weights -> shared -> a few sums in each thread's
//         registers. The next terms wait in registers meanwhile.
// Direct: for groups too narrow to share anything, each thread reads its own windows.
// Limits: none beyond the epilogue's.
#include <array>

#include "kernels/cuda/common/kernel_table.cuh"
#include "kernels/cuda/conv/elements.cuh"
#include "kernels/cuda/conv/simt_kernel.h"
#include "kernels/cuda/ptx/basic.cuh"

namespace convlane::cuda::conv {
namespace {

template <SimtTile kTile>
class Terms {
 public:
  struct Shared {
    float input[kSimtStepTerms][kTile.pixels + 4];
    float weights[kSimtStepTerms][kTile.channels];
    Position<4> corners[kTile.pixels];
  };

  __device__ __forceinline__ void Fetch(const SimtParams& p, const ChannelTile& channels,
                                        const Shared& shared, int first) {
    const int term = first + threadIdx.x % kSimtStepTerms;
    const auto [tap, channel] = p.group_in_channels.Divide(term);
    const Position<4> reach = ReachOf<4>(tap, p.geometry);
    const int64_t offset = reach.offset + (channels.first_in + channel) * p.geometry.channel_step;
#pragma unroll
    for (int i = 0; i < kInputs; ++i) {
      const Position<4> corner = shared.corners[Pixel(i)];
      const bool inside = term < p.terms && IsInside(corner, reach, p.geometry);
      input_[i] = inside ? LoadOne(p.input, corner.offset + offset, p.input_dtype) : 0;
    }
    const int rows = p.sections.Rows();
#pragma unroll
    for (int i = 0; i < kWeights; ++i) {
      const int index = threadIdx.x + i * kSimtThreads;
      const int weight_term = first + index / kTile.channels;
      const int column = index % kTile.channels;
      const bool inside = weight_term < p.terms && channels.first_out + column < channels.end_out;
      weights_[i] =
          inside ? p.weights[int64_t{weight_term} * rows + channels.first_row + column] : 0;
    }
  }

  __device__ __forceinline__ void Land(Shared& shared) const {
#pragma unroll
    for (int i = 0; i < kInputs; ++i)
      shared.input[threadIdx.x % kSimtStepTerms][Pixel(i)] = input_[i];
#pragma unroll
    for (int i = 0; i < kWeights; ++i) {
      const int index = threadIdx.x + i * kSimtThreads;
      shared.weights[index / kTile.channels][index % kTile.channels] = weights_[i];
    }
  }

 private:
  static constexpr int kInputs = kTile.pixels * kSimtStepTerms / kSimtThreads;
  static constexpr int kWeights = kTile.channels * kSimtStepTerms / kSimtThreads;

  static __device__ __forceinline__ int Pixel(int i) {
    return (threadIdx.x + i * kSimtThreads) / kSimtStepTerms;
  }

  float input_[kInputs];
  float weights_[kWeights];
};

// Not inlined: a tile calls it many times, and it is long.
__device__ __noinline__ void FinishPiece(float4 sums, int pixel, int channel, int count,
                                         const SimtParams& p) {
  float four[] = {sums.x, sums.y, sums.z, sums.w};
  FinishFour(four, PlaceOf(pixel, p.geometry), channel, count, p.epilogue);
}

template <int kIndex>
__global__ void __launch_bounds__(kSimtThreads) TiledConv(const __grid_constant__ SimtParams p) {
  constexpr SimtTile kTile = kSimtTiles[kIndex];
  constexpr int kPixels = kTile.ThreadPixels();
  constexpr int kPieces = kTile.thread_channels / 4;
  constexpr int kThreadsAcross = kTile.channels / kTile.thread_channels;
  __shared__ __align__(16) typename Terms<kTile>::Shared shared;

  const auto [pixel_tile, channel_tile] = p.channel_tiles.Divide(blockIdx.x);
  const int first_pixel = pixel_tile * kTile.pixels;
  const ChannelTile channels =
      ChannelTileAt(channel_tile, p.tiles_per_section, kTile.channels, p.sections);
  if (threadIdx.x < kTile.pixels) {
    shared.corners[threadIdx.x] =
        CornerOf<4>(PlaceOf(first_pixel + threadIdx.x, p.geometry), p.geometry);
  }
  const int own_pixel = threadIdx.x / kThreadsAcross * kPixels;
  const auto own_channel = [](int piece) {
    return (piece * kThreadsAcross + static_cast<int>(threadIdx.x) % kThreadsAcross) * 4;
  };
  __syncthreads();
  AwaitInputs();

  float sums[kPixels][kPieces][4] = {};
  Terms<kTile> terms;
  terms.Fetch(p, channels, shared, 0);
  for (int first = 0; first < p.terms; first += kSimtStepTerms) {
    terms.Land(shared);
    __syncthreads();
    if (first + kSimtStepTerms < p.terms) terms.Fetch(p, channels, shared, first + kSimtStepTerms);
#pragma unroll
    for (int term = 0; term < kSimtStepTerms; ++term) {
#pragma unroll
      for (int piece = 0; piece < kPieces; ++piece) {
        float weights[4];
        LoadFour(weights, &shared.weights[term][own_channel(piece)], DType::kFloat32);
#pragma unroll
        for (int i = 0; i < kPixels * 4; ++i) {
          sums[i / 4][piece][i % 4] += shared.input[term][own_pixel + i / 4] * weights[i % 4];
        }
      }
    }
    __syncthreads();
  }

#pragma unroll
  for (int piece = 0; piece < kPieces; ++piece) {
    const int channel = channels.first_out + own_channel(piece);
    if (channel >= channels.end_out) continue;
    float bias[4];
    LoadFour(bias, p.epilogue.bias + channels.first_row + own_channel(piece), DType::kFloat32);
#pragma unroll
    for (int i = 0; i < kPixels; ++i) {
      const int pixel = first_pixel + own_pixel + i;
      const float* sum = sums[i][piece];
      if (pixel >= p.geometry.pixels) break;
      FinishPiece({sum[0] + bias[0], sum[1] + bias[1], sum[2] + bias[2], sum[3] + bias[3]}, pixel,
                  channel, channels.end_out - channel, p);
    }
  }
}

__global__ void __launch_bounds__(kSimtThreads) DirectConv(const __grid_constant__ SimtParams p) {
  const Geometry& geometry = p.geometry;
  const auto [pixel, piece] = p.channel_tiles.Divide(blockIdx.x * kSimtThreads + threadIdx.x);
  const Place place = PlaceOf(pixel, geometry);
  const Position<4> corner = CornerOf<4>(place, geometry);
  const int channel = piece * 4;
  const int count = p.sections.all_out_channels - channel;
  int64_t groups[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    groups[i] = p.group_out_channels.Quotient(channel + min(i, count - 1)) *
                p.group_in_channels.value() * geometry.channel_step;
  }
  float bias[4];
  LoadFour(bias, p.epilogue.bias + channel, DType::kFloat32);
  AwaitInputs();
  if (place.pixel < 0) return;

  float sums[4] = {};
  const auto add_all = [&]<class T>(const T* input, auto load) {
    const Axis& across = geometry.axes[0];
    const float* weights = p.weights + channel;
    const int tap_pitch = p.group_in_channels.value() * p.sections.packed_rows;
    for (int row = 0; row < geometry.taps; row += across.taps.value()) {
      Position<4> reach = ReachOf<4>(row, geometry);
#pragma unroll 3
      for (int tap = 0; tap < across.taps.value(); ++tap, weights += tap_pitch) {
        const bool inside = IsInside(corner, reach, geometry);
        const T* pixel = input + corner.offset + reach.offset;
        reach.at[0] += across.dilation, reach.offset += across.dilation * across.step;
#pragma unroll 3
        for (int c = 0; c < p.group_in_channels.value(); ++c) {
          float values[4] = {};
          float factors[4];
          if (inside) load(values, pixel + c * geometry.channel_step);
          LoadFour(factors, weights + c * p.sections.packed_rows, DType::kFloat32);
#pragma unroll
          for (int i = 0; i < 4; ++i) sums[i] += values[i] * factors[i];
        }
      }
    }
  };
  const auto add_from = [&]<class T>(const T* input) {
    if (p.input_vectors) {
      add_all(input + channel, [](float (&values)[4], const T* from) {
        LoadFour(values, from, std::is_same_v<T, __half> ? DType::kFloat16 : DType::kFloat32);
      });
    } else if (p.group_out_channels.value() == p.sections.all_out_channels) {
      add_all(input, [](float (&values)[4], const T* from) {
        values[0] = values[1] = values[2] = values[3] = *from;
      });
    } else {
      add_all(input, [&](float (&values)[4], const T* from) {
#pragma unroll
        for (int i = 0; i < 4; ++i) values[i] = from[groups[i]];
      });
    }
  };
  if (p.input_dtype == DType::kFloat16) {
    add_from(static_cast<const __half*>(p.input));
  } else {
    add_from(static_cast<const float*>(p.input));
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) sums[i] += bias[i];
  FinishFour(sums, place, channel, count, p.epilogue);
}

}  // namespace

SimtKernel SimtKernelFor(int tile_index) {
  return KernelInRow<std::size(kSimtTiles)>(
      tile_index, [](auto row) { return &TiledConv<decltype(row)::value>; });
}

SimtKernel DirectKernel() { return &DirectConv; }

}  // namespace convlane::cuda::conv
