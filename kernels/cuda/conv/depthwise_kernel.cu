// 2-D depthwise convolution with FP32 sums. sm_75 and up.
// Tile:   a thread has 4 channels of a run of pixels in one row.
// Path:   input rows -> registers, each value used by every tap and pixel that sees it; the cache
//         serves neighbouring rows. With so few products a byte, tensor cores would not help.
// Order:  3x3 weights load before the wait for earlier kernels.
// Limits: see DepthwiseRefusal.
#include <array>
#include <type_traits>

#include "kernels/cuda/conv/depthwise_kernel.h"
#include "kernels/cuda/conv/elements.cuh"
#include "kernels/cuda/conv/kernel_table.cuh"
#include "kernels/cuda/ptx.cuh"

namespace convlane::cuda::conv {
namespace {

template <int kIndex>
__global__ void __launch_bounds__(kDepthwiseThreads)
    DepthwiseConv(const __grid_constant__ DepthwiseParams p) {
  constexpr DepthwiseTile kTile = kDepthwiseTiles[kIndex];
  constexpr int kTaps = kTile.taps;
  constexpr int kColumns = (kTile.run - 1) * kTile.stride + kTaps;
  // Rows whose loads are in flight together.
  constexpr int kRowsAtOnce = kTaps * kColumns <= 27 ? kTaps : 1;
  constexpr bool kWeightsStay = kRowsAtOnce == kTaps;
  using Piece = std::conditional_t<kTile.is_half, uint2, float4>;
  constexpr int kElementBytes = sizeof(Piece) / 4;

  const Axis& across = p.geometry.axes[0];
  const Axis& down = p.geometry.axes[1];
  const int thread = blockIdx.x * kDepthwiseThreads + threadIdx.x;
  const auto [run_index, piece] = p.pieces.Divide(thread);
  const auto [row_index, run] = p.runs.Divide(run_index);
  const auto [image, y] = down.out.Divide(row_index);
  const int x = run * kTile.run;
  const int left = x * kTile.stride - across.pad;
  const int top = y * down.stride - down.pad;
  const char* corner =
      static_cast<const char*>(p.input) +
      (image * p.geometry.image_step + top * down.step + left * across.step + piece * 4) *
          kElementBytes;
  const int column_bytes = static_cast<int>(across.step) * kElementBytes;

  float weights[kRowsAtOnce * kTaps][4];
  const auto load_weights = [&, piece = piece](int first_row) {
#pragma unroll
    for (int i = 0; i < kRowsAtOnce * kTaps; ++i) {
      LoadFour(weights[i], p.weights + ((first_row * kTaps + i) * p.pieces.value() + piece) * 4,
               false);
    }
  };
  if constexpr (kWeightsStay) load_weights(0);
  float bias[4];
  LoadFour(bias, p.epilogue.bias + piece * 4, false);
  WaitForEarlierKernels();
  ReleaseNextKernel();
  if (thread >= p.threads) return;

  float sums[kTile.run * 4] = {};
#pragma unroll 1
  for (int first_row = 0; first_row < kTaps; first_row += kRowsAtOnce) {
    Piece pieces[kRowsAtOnce][kColumns];
#pragma unroll
    for (int row = 0; row < kRowsAtOnce; ++row) {
      const char* from = corner + (first_row + row) * down.step * kElementBytes;
      const bool row_inside = static_cast<unsigned>(top + first_row + row) < down.in;
#pragma unroll
      for (int column = 0; column < kColumns; ++column) {
        const bool inside = row_inside && static_cast<unsigned>(left + column) < across.in;
        pieces[row][column] =
            inside ? *reinterpret_cast<const Piece*>(from + column * column_bytes) : Piece{};
      }
    }
    if constexpr (!kWeightsStay) load_weights(first_row);
#pragma unroll
    for (int i = 0; i < kRowsAtOnce * kColumns; ++i) {
      float values[4];
      LoadFour(values, &pieces[i / kColumns][i % kColumns], kTile.is_half);
#pragma unroll
      for (int pixel = 0; pixel < kTile.run; ++pixel) {
        const int tap = i % kColumns - pixel * kTile.stride;
        if (tap < 0 || tap >= kTaps) continue;
#pragma unroll
        for (int c = 0; c < 4; ++c) {
          sums[pixel * 4 + c] += values[c] * weights[i / kColumns * kTaps + tap][c];
        }
      }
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
      if (pixel < pixels)
        LoadFour(values, from + pixel * epilogue.residual.pixel_bytes, kTile.is_half);
#pragma unroll
      for (int c = 0; c < 4; ++c) sums[pixel * 4 + c] += values[c];
    }
  };
#pragma unroll
  for (int i = 0; i < kTile.run * 4; ++i) sums[i] += bias[i % 4];
  if (epilogue.residual_before) add_residual();
  const auto activate = [&]<Activation::Kind kKind>() {
    ActivateEach<kKind, kTile.is_half>(sums, epilogue.activation);
  };
  if (epilogue.activation.kind == Activation::Kind::kSilu) {
    activate.template operator()<Activation::Kind::kSilu>();
  } else if (epilogue.activation.kind == Activation::Kind::kClip) {
    activate.template operator()<Activation::Kind::kClip>();
  } else {
    VisitOtherActivation(epilogue.activation.kind, activate);
  }
  if (epilogue.residual_after) add_residual();
  char* to = AddressOf(epilogue.output, place, piece * 4);
#pragma unroll
  for (int pixel = 0; pixel < kTile.run; ++pixel) {
    if (pixel < pixels)
      StoreFour(to + pixel * epilogue.output.pixel_bytes, kTile.is_half, sums + pixel * 4);
  }
}

}  // namespace

DepthwiseKernel DepthwiseKernelFor(int tile_index) {
  return KernelInRow<std::size(kDepthwiseTiles)>(
      tile_index, [](auto row) { return &DepthwiseConv<decltype(row)::value>; });
}

}  // namespace convlane::cuda::conv
