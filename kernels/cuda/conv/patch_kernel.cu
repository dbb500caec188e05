// 2-D convolution of a picture's few channels, in plain FP32 arithmetic. sm_75 and up.
// Tile:   128x8 pixels. A thread has 4 columns, 32 apart, of 2 rows, and 1, 4 or 8 output channels.
//         Up to four teams of 128 threads take further channels of the same pixels.
// Path:   the tile's input, as floats -> shared -> FMAs, a term at a time -> any epilogue.
// Order:  weights and the terms' offsets load before the wait for earlier kernels.
// Limits: all of those fit in shared memory.
#include "kernels/cuda/conv/elements.cuh"
#include "kernels/cuda/conv/patch_kernel.h"
#include "kernels/cuda/ptx/basic.cuh"

namespace convlane::cuda::conv {
namespace {

constexpr int kColumns = kPatchWidth / 32;
constexpr int kRows = kPatchHeight / (kPatchTeamThreads / 32);

struct Tile {
  int image;
  int top;
  int left;
};

template <class T>
__device__ __forceinline__ void LoadInput(const PatchParams& p, const Tile& tile, int first_channel,
                                          float* patch) {
  constexpr int kRowsInFlight = kPatchHeight + 2;  // All those of a 3x3 window.
  const Axis& across = p.geometry.axes[0];
  const Axis& down = p.geometry.axes[1];
  const int top = tile.top * down.stride - down.pad;
  const unsigned left = tile.left * across.stride - across.pad;
  const T* corner =
      static_cast<const T*>(p.input) + tile.image * p.geometry.image_step + top * down.step;
#pragma unroll 1
  for (int i = threadIdx.x; i < p.RowFloats() * p.in_channels.value(); i += blockDim.x) {
    const auto [column, channel] = p.in_channels.Divide(i);
    const auto [phase_column, phase] = p.phases.Divide(column);
    const unsigned height = left + column < across.in ? down.in : 0;
    const T* from = corner + (left + column) * across.step +
                    (first_channel + channel) * p.geometry.channel_step;
    float* to = patch + channel * p.PlaneFloats() + phase * p.phase_columns + phase_column;
#pragma unroll 1
    for (int first = 0; first < p.rows; first += kRowsInFlight) {
      std::conditional_t<sizeof(T) == 2, uint32_t, float> values[kRowsInFlight] = {};
#pragma unroll
      for (int row = 0; row < kRowsInFlight; ++row, from += down.step) {
        if (static_cast<unsigned>(top) + first + row < height) values[row] = *from;
      }
#pragma unroll
      for (int row = 0; row < kRowsInFlight; ++row, to += p.RowFloats()) {
        if (first + row < p.rows) *to = sizeof(T) == 2 ? UnpackHalves(values[row]).x : values[row];
      }
    }
  }
}

__device__ __forceinline__ void StoreUpToFour(const float (&values)[4], Place place, int channel,
                                              int count, const Epilogue& epilogue) {
  char* output = AddressOf(epilogue.output, place, channel);
  if (count >= 4 && epilogue.ending != Ending::kScattered)
    return StoreFour(output, epilogue.output.dtype, values);
#pragma unroll
  for (int i = 0; i < 4 && i < count; ++i) StoreOne(output, i, epilogue.output.dtype, values[i]);
}

// Not inlined: a thread calls it many times, and it is long.
__device__ __noinline__ void FinishPiece(float4 sums, Place place, int channel, int count,
                                         const Epilogue& epilogue) {
  float four[] = {sums.x, sums.y, sums.z, sums.w};
  FinishFour(four, place, channel, count, epilogue);
}

template <int kChannels>
__global__ void __launch_bounds__(kPatchTeamThreads* kPatchMostTeams)
    PatchConv(const __grid_constant__ PatchParams p) {
  constexpr int kPieces = (kChannels + 3) / 4;
  extern __shared__ float4 patch_shared[];
  const Axis& across = p.geometry.axes[0];
  const Axis& down = p.geometry.axes[1];
  const int teams = blockDim.x / kPatchTeamThreads;
  const int team = threadIdx.x / kPatchTeamThreads;
  const int member = threadIdx.x % kPatchTeamThreads;
  const auto [tile_index, channel_tile] = p.channel_tiles.Divide(blockIdx.x);
  const auto [band, tile_across] = p.tiles_across.Divide(tile_index);
  const auto [image, tile_down] = p.tiles_down.Divide(band);
  const Tile tile{image, tile_down * kPatchHeight, tile_across * kPatchWidth};
  const ChannelTile channels =
      ChannelTileAt(channel_tile, p.tiles_per_section, teams * kChannels, p.sections);
  const int channel = channels.first_out + team * kChannels;
  const int packed_row = channels.first_row + team * kChannels;
  const int count = min(channels.end_out - channel, kChannels);

  float* weights = reinterpret_cast<float*>(patch_shared) + team * p.terms * kChannels;
  int* offsets = reinterpret_cast<int*>(patch_shared) + teams * p.terms * kChannels;
  float* patch = reinterpret_cast<float*>(offsets + p.terms);
  for (int i = member; i < p.terms * kChannels; i += kPatchTeamThreads) {
    const int64_t at = int64_t{i / kChannels} * p.sections.Rows() + packed_row + i % kChannels;
    weights[i] = i % kChannels < count ? p.weights[at] : 0;
  }
  for (int term = threadIdx.x; term < p.terms; term += blockDim.x) {
    const auto [tap, in_channel] = p.in_channels.Divide(term);
    const auto [tap_down, tap_across] = across.taps.Divide(tap);
    const auto [phase_column, phase] = p.phases.Divide(tap_across * across.dilation);
    offsets[term] = in_channel * p.PlaneFloats() + tap_down * down.dilation * p.RowFloats() +
                    phase * p.phase_columns + phase_column;
  }
  float bias[kPieces * 4] = {};
#pragma unroll
  for (int i = 0; i < kChannels; ++i) {
    if (i < count) bias[i] = p.epilogue.bias[packed_row + i];
  }

  AwaitInputs();
  if (p.input_dtype == DType::kFloat16) {
    LoadInput<uint16_t>(p, tile, channels.first_in, patch);
  } else {
    LoadInput<float>(p, tile, channels.first_in, patch);
  }
  __syncthreads();

  const int first_row = member / 32 * kRows;
  if (count <= 0 || tile.top + first_row >= down.out.value()) return;
  const int row_step = down.stride * p.RowFloats();
  const float* corner = patch + first_row * row_step + member % 32;
  float sums[kRows * kColumns][kPieces * 4] = {};
#pragma unroll 3
  for (int term = 0; term < p.terms; ++term) {
    const float* input = corner + offsets[term];
    float factors[kPieces][4];
    if constexpr (kChannels == 1) {
      factors[0][0] = weights[term];
    } else {
#pragma unroll
      for (int piece = 0; piece < kPieces; ++piece)
        LoadFour(factors[piece], weights + term * kChannels + 4 * piece, DType::kFloat32);
    }
#pragma unroll
    for (int pixel = 0; pixel < kRows * kColumns; ++pixel) {
      const float value = input[pixel / kColumns * row_step + pixel % kColumns * 32];
#pragma unroll
      for (int i = 0; i < kChannels; ++i) sums[pixel][i] += value * factors[i / 4][i % 4];
    }
  }

  const auto for_pieces = [&](auto finish) {
#pragma unroll
    for (int pixel = 0; pixel < kRows * kColumns; ++pixel) {
      const int y = tile.top + first_row + pixel / kColumns;
      const int x = tile.left + member % 32 + pixel % kColumns * 32;
      if (y >= down.out.value() || x >= across.out.value()) continue;
#pragma unroll
      for (int i = 0; i < kChannels && i < count; i += 4) {
        float four[4];
        for (int j = 0; j < 4; ++j) four[j] = sums[pixel][i + j] + bias[i + j];
        finish(four, Place{tile.image, y * across.out.value() + x}, channel + i,
               min(count - i, kChannels));
      }
    }
  };
  const Epilogue& epilogue = p.epilogue;
  // With few terms, a call for each pixel would take longer than its products.
  if (epilogue.activation.kind == Activation::Kind::kClip && !epilogue.residual_before &&
      !epilogue.residual_after) {
    for_pieces([&](float (&four)[4], Place place, int first, int left) {
      ActivateEach<Activation::Kind::kClip, DType::kFloat32>(four, epilogue.activation);
      StoreUpToFour(four, place, first, left, epilogue);
    });
  } else {
    for_pieces([&](float (&four)[4], Place place, int first, int left) {
      FinishPiece({four[0], four[1], four[2], four[3]}, place, first, left, epilogue);
    });
  }
}

}  // namespace

PatchKernel PatchKernelFor(int thread_channels) {
  if (thread_channels == 1) return PatchConv<1>;
  return thread_channels == 4 ? PatchConv<4> : PatchConv<8>;
}

}  // namespace convlane::cuda::conv
