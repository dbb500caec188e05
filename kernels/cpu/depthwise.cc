#include "kernels/cpu/depthwise.h"

#include <algorithm>
#include <array>

#include "kernels/cpu/taps.h"
#include "kernels/host/parallel.h"

namespace convlane::cpu {
namespace {

// The taps of one output pixel that fall on the input. Steps count floats.
struct Patch {
  const float* values = nullptr;
  const float* weights = nullptr;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t row_step = 0;
  int64_t column_step = 0;
  int64_t weight_row_step = 0;
  int64_t channels = 0;
};

template <int kBlock>
void SumBlock(const Patch& patch, int64_t channel, const float* bias, float* result) {
  std::array<float, kBlock> sums;
#pragma GCC unroll 64
  for (int i = 0; i < kBlock; ++i) sums[i] = bias[channel + i];
  for (int64_t row = 0; row < patch.rows; ++row) {
    const float* values = patch.values + row * patch.row_step + channel;
    const float* weights = patch.weights + row * patch.weight_row_step + channel;
    for (int64_t column = 0; column < patch.columns; ++column) {
#pragma GCC unroll 64
      for (int i = 0; i < kBlock; ++i) sums[i] += values[i] * weights[i];
      values += patch.column_step;
      weights += patch.channels;
    }
  }
#pragma GCC unroll 64
  for (int i = 0; i < kBlock; ++i) result[channel + i] = sums[i];
}

// The last block overlaps the one before it.
template <int kBlock>
void SumPixel(const Patch& patch, const float* bias, float* result) {
  for (int64_t channel = 0; channel < patch.channels; channel += kBlock) {
    SumBlock<kBlock>(patch, std::min(channel, patch.channels - kBlock), bias, result);
  }
}

// Outputs [begin, end) of one row, counted through the images.
template <int kBlock>
void SumRow(const Depthwise& p, int64_t row, int64_t begin, int64_t end) {
  const int64_t y = row % p.rows.out();
  const Range rows = TapsInside(p.rows, y);
  const int64_t line = row / p.rows.out() * p.rows.in() + InputOf(p.rows, y, rows.begin);
  Patch patch = {.rows = rows.size(),
                 .row_step = p.channels * p.columns.in() * p.rows.dilation(),
                 .column_step = p.channels * p.columns.dilation(),
                 .weight_row_step = p.channels * p.columns.taps(),
                 .channels = p.channels};
  for (int64_t x = begin; x < end; ++x) {
    const Range columns = TapsInside(p.columns, x);
    patch.columns = columns.size();
    patch.values =
        p.x + (line * p.columns.in() + InputOf(p.columns, x, columns.begin)) * p.channels;
    patch.weights = p.weights + (rows.begin * p.columns.taps() + columns.begin) * p.channels;
    SumPixel<kBlock>(patch, p.bias, p.result + (row * p.columns.out() + x) * p.channels);
  }
}

}  // namespace

void RunDepthwise(const Depthwise& problem, absl::FunctionRef<void(int64_t, int64_t)> finish) {
  const int64_t channels = problem.channels;
  auto sum_row = &SumRow<1>;
  if (channels >= 8) sum_row = &SumRow<8>;
  if (channels >= 16) sum_row = &SumRow<16>;
  if (channels >= 32) sum_row = &SumRow<32>;
  const int64_t width = problem.columns.out();
  const int64_t pixels = problem.images * problem.rows.out() * width;
  host::ParallelFor(pixels, pixels * channels * problem.columns.taps(),
                    [&](int64_t begin, int64_t end) {
                      for (int64_t row = begin / width; row * width < end; ++row) {
                        const int64_t first = std::max(begin, row * width);
                        const int64_t last = std::min(end, (row + 1) * width);
                        sum_row(problem, row, first - row * width, last - row * width);
                        finish(first * channels, (last - first) * channels);
                      }
                    });
}

}  // namespace convlane::cpu
