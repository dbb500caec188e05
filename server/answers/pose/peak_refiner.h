// Finds a heat map's peak to a fraction of a cell, as MMPose's codecs and transformers do.
#pragma once

#include <span>
#include <vector>

#include "proto/settings.pb.h"

namespace convlane::models {

// The cells around a heat map's highest.
struct PeakWindow {
  int map_width = 0;
  int map_height = 0;
  int x = 0;
  int y = 0;
  // Row by row, PeakRefiner::radius() to each side. Those beyond the map's edge hold anything.
  std::span<const float> cells;
};

// Immutable.
class PeakRefiner {
 public:
  struct Offset {
    double x = 0;
    double y = 0;
  };

  PeakRefiner(settings::Pose::Decoding decoding, int blur_kernel);  // The kernel is odd.

  int radius() const;
  Offset OffsetOf(const PeakWindow& window) const;  // From the highest cell, in cells.

 private:
  double CellAt(const PeakWindow& window, int x, int y) const;
  double BlurredAt(const PeakWindow& window, int x, int y) const;
  Offset TowardsHigherNeighbour(const PeakWindow& window) const;
  Offset Dark(const PeakWindow& window) const;
  Offset UnbiasedDark(const PeakWindow& window) const;

  settings::Pose::Decoding decoding_;
  std::vector<double> gaussian_;
};

}  // namespace convlane::models
