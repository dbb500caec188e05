// Sums of taps times lines of floats, with vectors along the lines: for images of few channels.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

namespace convlane::cpu {

// Taps for lines of interleaved channels. Run makes whole blocks, so lines and results need room
// for a multiple of kBlock, and lines for the taps' reach beyond that.
class Correlator {
 public:
  static constexpr int kBlock = 144;

  // Columns lie `column_step` values apart. `taps` is [sets, rows, columns], and value i of a line
  // belongs to set i % sets, which is 1, 2, 3, 4 or 8.
  Correlator(std::span<const float> taps, int rows, int columns, int column_step);

  // to[i] is the sum of taps[row][column] * lines[row][i + column * column_step].
  void Run(std::span<const float* const> lines, int count, float* to) const;
  // The same, and again from the second line on, which shares most of the loads.
  void RunTwo(std::span<const float* const> lines, int count, std::array<float*, 2> to) const;

 private:
  struct alignas(32) Vector {
    std::array<float, 8> lanes;
  };

  template <int kResults>
  void RunBlocks(const float* const* lines, int count, std::array<float*, kResults> to) const;

  int rows_;
  int columns_;
  int column_step_;
  int phases_;                // Vectors after which the sets repeat.
  std::vector<Vector> taps_;  // [phases, rows, columns]
};

}  // namespace convlane::cpu
