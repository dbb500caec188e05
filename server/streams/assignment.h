// The assignment problem, for sparse gains.
#pragma once

#include <span>
#include <vector>

namespace convlane::streams {

struct Offer {
  int column = 0;
  double gain = 0;  // Above 0.
};

inline constexpr int kUnassigned = -1;

// Gives each row one of its offers' columns or none, and each column to one row at most, so that
// the sum of the gains is greatest.
std::vector<int> Assign(std::span<const std::vector<Offer>> rows, int columns);

}  // namespace convlane::streams
