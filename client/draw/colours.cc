#include "client/draw/colours.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace convlane {
namespace {

using Triple = std::array<float, 3>;

float Dot(const Triple& a, const Triple& b) { return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]; }

// Lightness and two axes of hue, in which distances are about those that the eye sees.
Triple ToOklab(Colour colour) {
  Triple light{};
  std::ranges::transform(colour, light.begin(), [](int v) { return std::pow(v / 255.0F, 2.2F); });
  const Triple cones = {std::cbrt(Dot({0.4122F, 0.5363F, 0.0515F}, light)),
                        std::cbrt(Dot({0.2119F, 0.6807F, 0.1074F}, light)),
                        std::cbrt(Dot({0.0883F, 0.2817F, 0.6300F}, light))};
  return {Dot({0.2105F, 0.7936F, -0.0041F}, cones), Dot({1.9780F, -2.4286F, 0.4506F}, cones),
          Dot({0.0259F, 0.7828F, -0.8087F}, cones)};
}

std::vector<Colour> MakePalette() {
  struct Candidate {
    Colour colour;
    Triple place;
    float squared_gap = INFINITY;  // To the nearest colour of the palette.
  };
  constexpr int kSteps = 12;
  std::vector<Candidate> candidates;
  for (int i = 0; i < kSteps * kSteps * kSteps; ++i) {
    const auto level = [](int step) {
      return static_cast<uint8_t>(step % kSteps * 255 / (kSteps - 1));
    };
    const Colour colour = {level(i), level(i / kSteps), level(i / kSteps / kSteps)};
    const Triple place = ToOklab(colour);
    // Dark and grey ones would be lost in a photo.
    if (place[0] > 0.52F && std::hypot(place[1], place[2]) > 0.09F) {
      candidates.push_back({colour, place});
    }
  }
  std::vector<Colour> palette = {{0, 230, 118}};
  while (palette.size() < kDistinctColours) {
    const Triple last = ToOklab(palette.back());
    for (auto& [colour, place, squared_gap] : candidates) {
      const Triple gap = {place[0] - last[0], place[1] - last[1], place[2] - last[2]};
      squared_gap = std::min(squared_gap, Dot(gap, gap));
    }
    palette.push_back(std::ranges::max_element(candidates, {}, &Candidate::squared_gap)->colour);
  }
  return palette;
}

}  // namespace

Colour DistinctColour(int64_t number) {
  static const std::vector<Colour> palette = MakePalette();
  return palette[static_cast<uint64_t>(number) % kDistinctColours];
}

Colour ColourOfLevel(float level) {
  constexpr auto kStops = std::to_array<Colour>(
      {{68, 1, 84}, {59, 82, 139}, {33, 145, 140}, {94, 201, 98}, {253, 231, 37}});
  const float along = std::max(0.0F, std::min(1.0F, level)) * (kStops.size() - 1);
  const size_t below = std::min(static_cast<size_t>(along), kStops.size() - 2);
  Colour colour;
  std::ranges::transform(kStops[below], kStops[below + 1], colour.begin(), [&](int from, int to) {
    return static_cast<uint8_t>(from + (to - from) * (along - below));
  });
  return colour;
}

Colour InkFor(Colour background) {
  return ToOklab(background)[0] > 0.64F ? Colour{0, 0, 0} : Colour{255, 255, 255};
}

}  // namespace convlane
