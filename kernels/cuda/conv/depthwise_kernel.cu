// 2-D depthwise convolution with FP32 sums. sm_75 and up. Limits: see DepthwiseRefusal.
#include <array>
#include <type_traits>

#include "kernels/cuda/common/kernel_table.cuh"
#include "kernels/cuda/conv/depthwise_kernel.h"
#include "kernels/cuda/conv/elements.cuh"
#include "kernels/cuda/ptx/basic.cuh"

namespace convlane::cuda::conv {
namespace {

// Applies the activation and the residual to sums that have their bias.
template <DType kResult, int kCount, class AddResidual>
__device__ __forceinline__ void Finish(float (&sums)[kCount], const Epilogue& epilogue,
                                       AddResidual add_residual) {
  if (epilogue.residual_before) add_residual();
  const auto activate = [&]<Activation::Kind kKind>() {
    ActivateEach<kKind, kResult>(sums, epilogue.activation);
  };
  if (epilogue.activation.kind == Activation::Kind::kSilu) {
    activate.template operator()<Activation::Kind::kSilu>();
  } else if (epilogue.activation.kind == Activation::Kind::kClip) {
    activate.template operator()<Activation::Kind::kClip>();
  } else {
    VisitOtherActivation(epilogue.activation.kind, activate);
  }
  if (epilogue.residual_after) add_residual();
}

// Tile:   a thread has 4 channels of a run of pixels in one row, a dilation apart.
// Path:   input rows -> registers, each value used by every tap and pixel that sees it; the cache
//         serves neighbouring rows.
// Order:  weights load before the wait for earlier kernels.
template <int kIndex>
__global__ void __launch_bounds__(kDepthwiseThreads)
    DepthwiseConv(const __grid_constant__ DepthwiseParams p) {
  constexpr DepthwiseTile kTile = kDepthwiseTiles[kIndex];
  constexpr int kTaps = kTile.taps;
  constexpr int kColumns = (kTile.run - 1) * kTile.stride + kTaps;
  using Piece = std::conditional_t<kTile.dtype == DType::kFloat16, uint2, float4>;
  constexpr int kElementBytes = sizeof(Piece) / 4;

  const Axis& across = p.geometry.axes[0];
  const Axis& down = p.geometry.axes[1];
  const int thread = blockIdx.x * kDepthwiseThreads + threadIdx.x;
  const auto [run_index, piece] = p.pieces.Divide(thread);
  const auto [row_index, run] = p.runs.Divide(run_index);
  const auto [image, y] = down.out.Divide(row_index);
  using Spacing = std::conditional_t<kTile.dilated, int64_t, int>;
  const Spacing spacing = kTile.dilated ? across.dilation : 1;
  const auto [stretch, phase] = kTile.dilated ? p.phases.Divide(run) : Divisor::Result{run, 0};
  const int x = stretch * kTile.run * spacing + phase;
  const int left = x * kTile.stride - across.pad;
  const int top = y * down.stride - down.pad;
  const char* corner =
      static_cast<const char*>(p.input) +
      (image * p.geometry.image_step + top * down.step + left * across.step + piece * 4) *
          kElementBytes;
  const int column_bytes = static_cast<int>(across.step) * kElementBytes;

  float weights[kTaps * kTaps][4];
#pragma unroll
  for (int i = 0; i < kTaps * kTaps; ++i)
    LoadFour(weights[i], p.weights + (i * p.pieces.value() + piece) * 4, DType::kFloat32);
  float bias[4];
  LoadFour(bias, p.epilogue.bias + piece * 4, DType::kFloat32);
  AwaitInputs();
  if (thread >= p.threads) return;

  float sums[kTile.run * 4] = {};
  Piece pieces[kTaps][kColumns];
#pragma unroll
  for (int row = 0; row < kTaps; ++row) {
    const int below = kTile.dilated ? row * down.dilation : row;
    const char* from = corner + below * down.step * kElementBytes;
    const bool row_inside = static_cast<unsigned>(top + below) < down.in;
#pragma unroll
    for (int column = 0; column < kColumns; ++column) {
      const bool inside = row_inside && static_cast<std::make_unsigned_t<Spacing>>(
                                            left + column * spacing) < across.in;
      pieces[row][column] =
          inside ? *reinterpret_cast<const Piece*>(from + column * spacing * column_bytes)
                 : Piece{};
    }
  }
#pragma unroll
  for (int i = 0; i < kTaps * kColumns; ++i) {
    float values[4];
    LoadFour(values, &pieces[i / kColumns][i % kColumns], kTile.dtype);
#pragma unroll
    for (int pixel = 0; pixel < kTile.run; ++pixel) {
      const int tap = i % kColumns - pixel * kTile.stride;
      if (tap < 0 || tap >= kTaps) continue;
#pragma unroll
      for (int c = 0; c < 4; ++c)
        sums[pixel * 4 + c] += values[c] * weights[i / kColumns * kTaps + tap][c];
    }
  }

  const Epilogue& epilogue = p.epilogue;
  const Place place = {image, y * across.out.value() + x};
  const int pixels = across.out.value() - x;
  const auto add_residual = [&, piece = piece] {
    const char* from = AddressOf(epilogue.residual, place, piece * 4);
#pragma unroll
    for (int pixel = 0; pixel < kTile.run; ++pixel) {
      float values[4] = {};
      if (pixel * spacing < pixels)
        LoadFour(values, from + pixel * spacing * epilogue.residual.pixel_bytes, kTile.dtype);
#pragma unroll
      for (int c = 0; c < 4; ++c) sums[pixel * 4 + c] += values[c];
    }
  };
#pragma unroll
  for (int i = 0; i < kTile.run * 4; ++i) sums[i] += bias[i % 4];
  Finish<kTile.dtype>(sums, epilogue, add_residual);
  char* to = AddressOf(epilogue.output, place, piece * 4);
#pragma unroll
  for (int pixel = 0; pixel < kTile.run; ++pixel) {
    if (pixel * spacing < pixels)
      StoreFour(to + pixel * spacing * epilogue.output.pixel_bytes, kTile.dtype, sums + pixel * 4);
  }
}

// For windows too large for the kernel above to have all its loads in flight.
// Tile:   a lane has one channel, and a warp a few rows of kHaloRun pixels; warps stack downwards.
// Path:   the block's halo, in one round of loads -> shared, as floats -> FMAs, unrolled.
// Order:  a lane's weights load into registers before the wait for earlier kernels.
template <int kIndex>
__global__ void __launch_bounds__(kHaloMostWarps * 32)
    HaloDepthwiseConv(const __grid_constant__ HaloParams p) {
  constexpr HaloTile kTile = kHaloTiles[kIndex];
  constexpr int kTaps = kTile.taps;
  constexpr int kColumns = kTile.Span(kHaloRun);
  constexpr int kPieces = kHaloChannels / 4;
  using Element = FloatOf<kTile.dtype>;
  using Piece = std::conditional_t<kTile.dtype == DType::kFloat16, uint2, float4>;
  extern __shared__ float4 halo[];  // [row, column, piece]

  const Axis& across = p.geometry.axes[0];
  const Axis& down = p.geometry.axes[1];
  const auto [tile_index, chunk] = p.chunks.Divide(blockIdx.x);
  const auto [band_index, run] = p.runs.Divide(tile_index);
  const auto [image, band] = p.bands.Divide(band_index);
  const int band_rows = blockDim.x / 32 * kTile.rows;
  const int x = run * kHaloRun;
  const int left = x * kTile.stride - across.pad;
  const int top = band * band_rows * kTile.stride - down.pad;
  const int lane = threadIdx.x % 32;
  const int warp = threadIdx.x / 32;
  const int channel = chunk * kHaloChannels + lane;

  float weights[kTaps * kTaps];
  const float* weight = p.weights + min(channel, p.channels - 1);
#pragma unroll
  for (int i = 0; i < kTaps * kTaps; ++i, weight += p.channels) weights[i] = *weight;
  float sums[kTile.rows * kHaloRun];
  for (float& sum : sums) sum = p.epilogue.bias[min(channel, p.channels - 1)];
  const int piece = threadIdx.x % kPieces;
  const int first_channel = chunk * kHaloChannels + 4 * piece;
  const int halo_row = threadIdx.x / kPieces;
  const Element* from = static_cast<const Element*>(p.input) + image * p.geometry.image_step +
                        (top + halo_row) * down.step + left * across.step + first_channel;
  const bool fills = halo_row < kTile.Span(band_rows);
  const unsigned width =
      fills && static_cast<unsigned>(top + halo_row) < down.in && first_channel < p.channels
          ? across.in
          : 0;
  AwaitInputs();

  static_assert(kTile.Span(kHaloLeastWarps * kTile.rows) <= kHaloLeastWarps * 32 / kPieces);
  Piece pieces[kColumns] = {};
#pragma unroll
  for (int column = 0; column < kColumns; ++column) {
    const Element* at = PlusBytes(from, column * sizeof(Element), across.step);
    if (static_cast<unsigned>(left + column) < width)
      pieces[column] = *reinterpret_cast<const Piece*>(at);
  }
  __syncwarp();  // Or ptxas waits for three loads at a time.
  if (fills) {
#pragma unroll
    for (int column = 0; column < kColumns; ++column) {
      float values[4];
      LoadFour(values, &pieces[column], kTile.dtype);
      halo[(halo_row * kColumns + column) * kPieces + piece] = {values[0], values[1], values[2],
                                                                values[3]};
    }
  }
  __syncthreads();

  const int y = band * band_rows + warp * kTile.rows;
  if (y >= down.out.value() || channel >= p.channels) return;
  const float* window =
      reinterpret_cast<const float*>(halo + warp * kTile.rows * kTile.stride * kColumns * kPieces) +
      lane;
#pragma unroll
  for (int row = 0; row < kTile.Span(kTile.rows); ++row) {
    float values[kColumns];
#pragma unroll
    for (int column = 0; column < kColumns; ++column)
      values[column] = window[(row * kColumns + column) * kHaloChannels];
#pragma unroll
    for (int tap = 0; tap < kTaps; ++tap) {
#pragma unroll
      for (int i = 0; i < kTile.rows * kHaloRun; ++i) {
        const int tap_row = row - i / kHaloRun * kTile.stride;
        if (tap_row < 0 || tap_row >= kTaps) continue;
        sums[i] += values[i % kHaloRun * kTile.stride + tap] * weights[tap_row * kTaps + tap];
      }
    }
  }

  const auto for_results = [&, image = image](const PixelRows& tensor, auto visit) {
#pragma unroll
    for (int row = 0; row < kTile.rows; ++row) {
      char* at = AddressOf(tensor, {image, (y + row) * across.out.value() + x}, channel);
      const int pixels = y + row < down.out.value() ? across.out.value() - x : 0;
#pragma unroll
      for (int i = 0; i < kHaloRun; ++i, at += tensor.pixel_bytes) {
        if (i < pixels) visit(sums[row * kHaloRun + i], at);
      }
    }
  };
  Finish<kTile.dtype>(sums, p.epilogue, [&] {
    for_results(p.epilogue.residual,
                [&](float& sum, const char* at) { sum += LoadOne(at, 0, kTile.dtype); });
  });
  for_results(p.epilogue.output, [&](float sum, char* at) { StoreOne(at, 0, kTile.dtype, sum); });
}

}  // namespace

DepthwiseKernel DepthwiseKernelFor(int tile_index) {
  return KernelInRow<std::size(kDepthwiseTiles)>(
      tile_index, [](auto row) { return &DepthwiseConv<decltype(row)::value>; });
}

HaloKernel HaloKernelFor(int tile_index) {
  return KernelInRow<std::size(kHaloTiles)>(
      tile_index, [](auto row) { return &HaloDepthwiseConv<decltype(row)::value>; });
}

}  // namespace convlane::cuda::conv
