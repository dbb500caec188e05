#include "kernels/cpu/correlate.h"

#include <immintrin.h>

namespace convlane::cpu {
namespace {

constexpr int kLanes = 8;
// Three vectors hold whole pixels of every depth, so every third vector has the same taps.
constexpr int kPhases = 3;
constexpr int kPeriod = kPhases * kLanes;
constexpr int kVectors = Correlator::kBlock / kPeriod;

using Sums = __m256[kVectors];  // std::array drops alignment.

// Adds one line to one or two results, each with its own row of taps.
template <int kResults>
[[gnu::always_inline]] inline void AddLine(const float* line, int columns, int column_step,
                                           std::array<const float*, kResults> taps, Sums* sums) {
  for (int64_t column = 0; column < columns; ++column, line += column_step) {
    __m256 factors[kResults];
#pragma GCC unroll 2
    for (int r = 0; r < kResults; ++r) factors[r] = _mm256_load_ps(taps[r] + column * kLanes);
#pragma GCC unroll kVectors
    for (int64_t v = 0; v < kVectors; ++v) {
      __m256 values = _mm256_loadu_ps(line + v * kPeriod);
      if (kResults > 1) asm("" : "+x"(values));  // Or GCC loads it again for each product.
#pragma GCC unroll 2
      for (int r = 0; r < kResults; ++r)
        sums[r][v] = _mm256_fmadd_ps(factors[r], values, sums[r][v]);
    }
  }
}

}  // namespace

Correlator::Correlator(std::span<const float> taps, int rows, int columns, int column_step)
    : rows_(rows), columns_(columns), column_step_(column_step) {
  const int64_t area = int64_t{rows} * columns;
  const int64_t sets = std::ssize(taps) / area;
  phases_ = kLanes % sets == 0 ? 1 : kPhases;
  taps_.resize(phases_ * area);
  for (int value = 0; value < phases_ * kLanes; ++value) {
    for (int64_t tap = 0; tap < area; ++tap) {
      taps_[value / kLanes * area + tap].lanes[value % kLanes] = taps[value % sets * area + tap];
    }
  }
}

template <int kResults>
void Correlator::RunBlocks(const float* const* lines, int count,
                           std::array<float*, kResults> to) const {
  const int columns = columns_;
  const int step = column_step_;
  const int64_t rows = rows_;
  for (int block = 0; block < count; block += kBlock) {
    for (int phase = 0; phase < kPhases; ++phase) {
      const int at = block + phase * kLanes;
      const Vector* first = &taps_[(phases_ == 1 ? 0 : phase) * rows * columns];
      const auto taps = [&](int64_t row) { return first[row * columns].lanes.data(); };
      Sums sums[kResults] = {};
      AddLine<1>(lines[0] + at, columns, step, {taps(0)}, sums);
      for (int64_t row = 1; row < rows; ++row) {
        if constexpr (kResults == 1) {
          AddLine<1>(lines[row] + at, columns, step, {taps(row)}, sums);
        } else {
          AddLine<2>(lines[row] + at, columns, step, {taps(row), taps(row - 1)}, sums);
        }
      }
      if (kResults == 2) AddLine<1>(lines[rows] + at, columns, step, {taps(rows - 1)}, sums + 1);
#pragma GCC unroll 2
      for (int r = 0; r < kResults; ++r) {
#pragma GCC unroll kVectors
        for (int64_t v = 0; v < kVectors; ++v)
          _mm256_storeu_ps(to[r] + at + v * kPeriod, sums[r][v]);
      }
    }
  }
}

void Correlator::Run(std::span<const float* const> lines, int count, float* to) const {
  RunBlocks<1>(lines.data(), count, {to});
}

void Correlator::RunTwo(std::span<const float* const> lines, int count,
                        std::array<float*, 2> to) const {
  RunBlocks<2>(lines.data(), count, to);
}

}  // namespace convlane::cpu
