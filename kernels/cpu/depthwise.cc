#include "kernels/cpu/depthwise.h"

#include <algorithm>
#include <array>

#include "kernels/cpu/taps.h"
#include "kernels/host/parallel.h"

namespace convlane::cpu {
namespace {

struct Pixel {
  int64_t image;
  int64_t y;
  int64_t x;
  Range rows;
  Range columns;
  float* result;
};

// Sums blocks of channels from `channel` on, in registers, and returns the first that is left.
template <int kBlock>
int64_t SumChannels(const Depthwise& p, const Pixel& pixel, int64_t channel) {
  for (; channel + kBlock <= p.channels; channel += kBlock) {
    std::array<float, kBlock> sums;
    std::copy_n(p.bias + channel, kBlock, sums.begin());
    for (int64_t row = pixel.rows.begin; row < pixel.rows.end; ++row) {
      const int64_t line = pixel.image * p.rows.in() + InputOf(p.rows, pixel.y, row);
      for (int64_t column = pixel.columns.begin; column < pixel.columns.end; ++column) {
        const int64_t at = line * p.columns.in() + InputOf(p.columns, pixel.x, column);
        const float* values = p.x + at * p.channels + channel;
        const float* weights = p.weights + (row * p.columns.taps() + column) * p.channels + channel;
#pragma GCC unroll 32
        for (int i = 0; i < kBlock; ++i) sums[i] += values[i] * weights[i];
      }
    }
    std::ranges::copy(sums, pixel.result + channel);
  }
  return channel;
}

}  // namespace

void RunDepthwise(const Depthwise& problem) {
  const int64_t width = problem.columns.out();
  const int64_t height = problem.rows.out();
  const int64_t pixels = problem.images * height * width;
  host::ParallelFor(pixels, pixels * problem.channels, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const int64_t y = i / width % height;
      const Pixel pixel = {.image = i / width / height,
                           .y = y,
                           .x = i % width,
                           .rows = TapsInside(problem.rows, y),
                           .columns = TapsInside(problem.columns, i % width),
                           .result = problem.result + i * problem.channels};
      int64_t channel = SumChannels<32>(problem, pixel, 0);
      channel = SumChannels<8>(problem, pixel, channel);
      SumChannels<1>(problem, pixel, channel);
    }
  });
}

}  // namespace convlane::cpu
