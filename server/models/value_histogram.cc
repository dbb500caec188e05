#include "server/models/value_histogram.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

namespace convlane::models {
namespace {

constexpr int kBinShift = 16;
constexpr float kLastCode = 255;
// The ranges that are tried, from the whole down to a tenth of it.
constexpr int kRanges = 48;
constexpr float kShrink = 0.953F;

}  // namespace

void ValueHistogram::Add(std::span<const float> values) {
  for (const float value : values) {
    if (value == 0) continue;  // Every grid holds it.
    ++counts_[std::bit_cast<uint32_t>(value) >> kBinShift];
    least_ = std::min(least_, value);
    most_ = std::max(most_, value);
  }
}

std::optional<graph::Grid> ValueHistogram::BestGrid() const {
  std::vector<std::pair<float, double>> bins;  // The middle and the count.
  for (uint32_t bin = 0; bin < counts_.size(); ++bin) {
    if (counts_[bin] == 0) continue;
    const auto middle = std::bit_cast<float>(bin << kBinShift | 1U << (kBinShift - 1));
    if (!std::isfinite(middle)) return std::nullopt;
    bins.emplace_back(std::clamp(middle, least_, most_), counts_[bin]);
  }
  std::optional<graph::Grid> best;
  double least_error = INFINITY;
  float reach = std::max(-least_, most_);
  for (int range = 0; range < kRanges; ++range, reach *= kShrink) {
    const float low = std::max(least_, -reach);
    const float scale = (std::min(most_, reach) - low) / kLastCode;
    if (!std::isnormal(scale)) break;
    const float zero = std::nearbyint(-low / scale);
    double error = 0;
    for (const auto& [value, count] : bins) {
      const double clipped = value - std::clamp(value, -zero * scale, (kLastCode - zero) * scale);
      error += count * (clipped * clipped + double{scale} * scale / 12);
    }
    if (error >= least_error) continue;
    least_error = error;
    best = {scale, zero};
  }
  return best;
}

}  // namespace convlane::models
