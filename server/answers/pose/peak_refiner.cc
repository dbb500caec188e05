#include "server/answers/pose/peak_refiner.h"

#include <algorithm>
#include <array>
#include <cfloat>
#include <cmath>
#include <numeric>

namespace convlane::models {
namespace {

using settings::Pose;

constexpr double kVitPoseSigma = 0.8;

// The first and second derivatives of a surface at one point.
struct Slopes {
  double x, y, xx, xy, yy;
};

// To the peak of the parabola that has these.
PeakRefiner::Offset NewtonStep(const Slopes& at) {
  const double determinant = at.xx * at.yy - at.xy * at.xy;
  if (determinant == 0) return {};
  return {(at.xy * at.y - at.yy * at.x) / determinant, (at.xy * at.x - at.xx * at.y) / determinant};
}

// As in cba|abc|cba.
int Reflected(int index, int size) {
  while (index < 0 || index >= size) index = index < 0 ? -1 - index : 2 * size - 1 - index;
  return index;
}

}  // namespace

PeakRefiner::PeakRefiner(Pose::Decoding decoding, int blur_kernel) : decoding_(decoding) {
  const int reach = blur_kernel / 2;
  // What OpenCV takes when it is given none.
  const double sigma = decoding == Pose::VITPOSE ? kVitPoseSigma : 0.3 * (reach - 1) + 0.8;
  for (int i = -reach; i <= reach; ++i) gaussian_.push_back(std::exp(-i * i / (2 * sigma * sigma)));
  const double total = std::accumulate(gaussian_.begin(), gaussian_.end(), 0.0);
  for (double& weight : gaussian_) weight /= total;
}

int PeakRefiner::radius() const {
  if (decoding_ == Pose::MSRA) return 1;
  return static_cast<int>(gaussian_.size()) / 2 + (decoding_ == Pose::DARK ? 2 : 1);
}

PeakRefiner::Offset PeakRefiner::OffsetOf(const PeakWindow& window) const {
  if (decoding_ == Pose::MSRA) return TowardsHigherNeighbour(window);
  return decoding_ == Pose::DARK ? Dark(window) : UnbiasedDark(window);
}

// Beyond the map, transformers mirrors it and MMPose reads zeros.
double PeakRefiner::CellAt(const PeakWindow& window, int x, int y) const {
  const int column = Reflected(x, window.map_width);
  const int row = Reflected(y, window.map_height);
  if (decoding_ != Pose::VITPOSE && (column != x || row != y)) return 0;
  const int reach = radius();
  return window.cells[(row - window.y + reach) * (2 * reach + 1) + column - window.x + reach];
}

double PeakRefiner::BlurredAt(const PeakWindow& window, int x, int y) const {
  const auto taps = static_cast<int>(gaussian_.size());
  double sum = 0;
  for (int row = 0; row < taps; ++row) {
    for (int column = 0; column < taps; ++column) {
      sum += gaussian_[row] * gaussian_[column] *
             CellAt(window, x + column - taps / 2, y + row - taps / 2);
    }
  }
  return sum;
}

PeakRefiner::Offset PeakRefiner::TowardsHigherNeighbour(const PeakWindow& window) const {
  const auto [width, height, x, y, cells] = window;
  const auto quarter = [](double rise) { return rise == 0 ? 0 : std::copysign(0.25, rise); };
  Offset offset;
  if (x > 1 && x < width - 1 && y > 0) {
    offset.x = quarter(CellAt(window, x + 1, y) - CellAt(window, x - 1, y));
  }
  if (y > 1 && y < height - 1 && x > 0) {
    offset.y = quarter(CellAt(window, x, y + 1) - CellAt(window, x, y - 1));
  }
  return offset;
}

PeakRefiner::Offset PeakRefiner::Dark(const PeakWindow& window) const {
  if (window.x < 2 || window.x >= window.map_width - 2) return {};
  if (window.y < 2 || window.y >= window.map_height - 2) return {};
  const auto at = [&](int dx, int dy) {
    return std::log(std::max(BlurredAt(window, window.x + dx, window.y + dy), 1e-10));
  };
  const double centre = at(0, 0);
  return NewtonStep({.x = (at(1, 0) - at(-1, 0)) / 2,
                     .y = (at(0, 1) - at(0, -1)) / 2,
                     .xx = (at(2, 0) - 2 * centre + at(-2, 0)) / 4,
                     .xy = (at(1, 1) - at(1, -1) - at(-1, 1) + at(-1, -1)) / 4,
                     .yy = (at(0, 2) - 2 * centre + at(0, -2)) / 4});
}

PeakRefiner::Offset PeakRefiner::UnbiasedDark(const PeakWindow& window) const {
  std::array<double, 9> near{};  // The 3x3 cells around the peak.
  for (int i = 0; i < 9; ++i) {
    near[i] = BlurredAt(window, std::clamp(window.x + i % 3 - 1, 0, window.map_width - 1),
                        std::clamp(window.y + i / 3 - 1, 0, window.map_height - 1));
  }
  // MMPose scales the blurred map back to the peak's height. That matters only to the clamp.
  const double highest = std::ranges::max(near);
  const double gain =
      decoding_ == Pose::UDP && highest > 0 ? CellAt(window, window.x, window.y) / highest : 1;
  for (double& value : near) value = std::log(std::clamp(value * gain, 1e-3, 50.0));
  const auto at = [&](int dx, int dy) { return near[(dy + 1) * 3 + dx + 1]; };
  const double xx = at(1, 0) - 2 * at(0, 0) + at(-1, 0);
  const double yy = at(0, 1) - 2 * at(0, 0) + at(0, -1);
  const double diagonal = at(1, 1) - 2 * at(0, 0) + at(-1, -1);
  return NewtonStep({.x = (at(1, 0) - at(-1, 0)) / 2,
                     .y = (at(0, 1) - at(0, -1)) / 2,
                     .xx = xx + FLT_EPSILON,
                     .xy = (diagonal - xx - yy) / 2,
                     .yy = yy + FLT_EPSILON});
}

}  // namespace convlane::models
