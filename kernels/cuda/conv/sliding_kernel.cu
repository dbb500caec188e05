// Convolution in narrow groups, with any window, in plain FP32 arithmetic. sm_75 and up.
// Tile:   a thread has one output channel, so that any channel count is read contiguously, and
//         kSlidingRun pixels of one row, a dilation apart.
// Path:   taps that are a stride apart then meet the same inputs, shifted by one. A few such taps
//         at a time slide over one set of loads, for each row of the window and channel of the
//         group.
// Limits: the steps from column to column and from tap to tap fit an int.
#include <type_traits>

#include "kernels/cuda/conv/elements.cuh"
#include "kernels/cuda/conv/simt_kernel.h"
#include "kernels/cuda/ptx/basic.cuh"

namespace convlane::cuda::conv {
namespace {

// Calls `visit(row, offset)` for each row of the window that lies inside the input.
template <class Visitor>
__device__ __forceinline__ void ForEachWindowRow(const Geometry& geometry,
                                                 const Position<4>& corner, Visitor visit) {
  const auto along = [&](int index, int outer_row, int64_t offset, auto inner) {
    const Axis& axis = geometry.axes[index];
#pragma unroll 1
    for (int tap = 0; tap < axis.taps.value(); ++tap, offset += axis.dilation * axis.step) {
      if (static_cast<unsigned>(corner.at[index] + tap * axis.dilation) < axis.in) {
        inner(outer_row * axis.taps.value() + tap, offset);
      }
    }
  };
  along(3, 0, 0, [&](int volume, int64_t volume_offset) {
    along(2, volume, volume_offset,
          [&](int plane, int64_t plane_offset) { along(1, plane, plane_offset, visit); });
  });
}

// Adds the products of up to kTaps taps of every row: `first_tap` and those a stride on from it.
template <int kTaps, class T>
__device__ __forceinline__ void Slide(const SimtParams& p, const Position<4>& corner,
                                      const T* input, const float* weights, int first_tap,
                                      float (&sums)[kSlidingRun]) {
  constexpr int kColumns = kSlidingRun + kTaps - 1;
  const Axis& across = p.geometry.axes[0];
  const int64_t spacing = int64_t{across.stride} * across.dilation;
  int taps = 0;
#pragma unroll
  for (int i = 0; i < kTaps; ++i)
    taps += int64_t{i} * across.stride < across.taps.value() - first_tap;
  unsigned inside = 0;  // A bit for each column.
#pragma unroll
  for (int i = 0; i < kColumns; ++i) {
    const uint64_t x = corner.at[0] + first_tap * across.dilation + i * spacing;
    if (x < across.in && i < kSlidingRun + taps - 1) inside |= 1U << i;
  }
  const int channels = p.group_in_channels.value();
  const int64_t tap_pitch = int64_t{channels} * p.sections.packed_rows;
  input += first_tap * across.dilation * across.step;
  // Whole words, or halves would be packed together as they arrive. Columns outside stay 0.
  using Bits = std::conditional_t<sizeof(T) == 2, uint16_t, uint32_t>;
  uint32_t columns[kColumns] = {};
  float factors[kTaps] = {};

  ForEachWindowRow(p.geometry, corner, [&](int row, int64_t offset) {
    const T* channel_input = input + offset;
    const float* channel_weights = weights + (row * across.taps.value() + first_tap) * tap_pitch;
#pragma unroll 1
    for (int c = 0; c < channels; ++c) {
      const T* value = channel_input;
#pragma unroll
      for (int i = 0; i < kColumns; ++i, value = PlusBytes(value, sizeof(T), p.column_step)) {
        if ((inside >> i & 1) != 0) columns[i] = *reinterpret_cast<const Bits*>(value);
      }

      const float* factor = channel_weights;
#pragma unroll
      for (int tap = 0; tap < kTaps; ++tap, factor = PlusBytes(factor, sizeof(float), p.tap_step)) {
        if (tap < taps) factors[tap] = *factor;
      }
#pragma unroll
      for (int tap = 0; tap < kTaps; ++tap) {
        if (tap > 0 && tap >= taps) break;
#pragma unroll
        for (int i = 0; i < kSlidingRun; ++i) {
          const uint32_t bits = columns[i + tap];
          sums[i] += (sizeof(T) == 2 ? UnpackHalves(bits).x : __uint_as_float(bits)) * factors[tap];
        }
      }
      channel_input += p.geometry.channel_step;
      channel_weights += p.sections.packed_rows;
    }
  });
}

template <int kTaps, class T>
__global__ void __launch_bounds__(kSlidingThreads)
    SlidingConv(const __grid_constant__ SimtParams p) {
  const Geometry& geometry = p.geometry;
  const Axis& across = geometry.axes[0];
  const unsigned thread = blockIdx.x * kSlidingThreads + threadIdx.x;
  const auto [run_index, channel] = p.channel_tiles.Divide(min(thread, p.threads - 1U));
  const auto [row, run] = p.runs.Divide(run_index);
  const auto [stretch, phase] = p.phases.Divide(run);
  const int x = stretch * kSlidingRun * p.phases.value() + phase;
  const Place place = PlaceOf(row * across.out.value() + min(x, across.out.value() - 1), geometry);
  const Position<4> corner = CornerOf<4>(place, geometry);
  const T* input =
      static_cast<const T*>(p.input) + corner.offset +
      p.group_out_channels.Quotient(channel) * p.group_in_channels.value() * geometry.channel_step;
  const float bias = p.epilogue.bias[channel];
  AwaitInputs();
  if (thread >= p.threads || x >= across.out.value()) return;

  float sums[kSlidingRun] = {};
#pragma unroll 1
  for (int start = 0; start < min(across.stride, across.taps.value()); ++start) {
#pragma unroll 1
    for (int64_t tap = start; tap < across.taps.value(); tap += int64_t{kTaps} * across.stride) {
      Slide<kTaps>(p, corner, input, p.weights + channel, tap, sums);
    }
  }

  const Epilogue& epilogue = p.epilogue;
  const auto for_results = [&, channel = channel](const PixelRows& tensor, auto visit) {
    char* at = AddressOf(tensor, place, channel);
#pragma unroll
    for (int i = 0; i < kSlidingRun; ++i, at += across.dilation * tensor.pixel_bytes) {
      if (int64_t{i} * across.dilation < across.out.value() - x) visit(sums[i], at);
    }
  };
  const auto add_residual = [&] {
    for_results(epilogue.residual, [&](float& sum, const char* at) {
      sum += LoadOne(at, 0, epilogue.residual.dtype);
    });
  };
  for (float& sum : sums) sum += bias;
  if (epilogue.residual_before) add_residual();
  ActivateAny(sums, epilogue.activation);
  if (epilogue.residual_after) add_residual();
  for_results(epilogue.output,
              [&](float sum, char* at) { StoreOne(at, 0, epilogue.output.dtype, sum); });
}

}  // namespace

SimtKernel SlidingKernel(int taps_per_stride, DType dtype) {
  if (taps_per_stride <= 3)
    return dtype == DType::kFloat16 ? SlidingConv<3, __half> : SlidingConv<3, float>;
  return dtype == DType::kFloat16 ? SlidingConv<8, __half> : SlidingConv<8, float>;
}

}  // namespace convlane::cuda::conv
