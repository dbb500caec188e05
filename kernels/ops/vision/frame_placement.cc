#include "kernels/ops/vision/frame_placement.h"

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "kernels/ops/arithmetic.h"

namespace convlane {
namespace {

// Whole numbers, but for kLetterboxWarped. The arithmetic is Python's, in doubles and in the same
// order, for a product that falls just short of a whole number loses a pixel there too.
struct Resized {
  double width;
  double height;
};

double LetterboxGain(const FrameFormat& frame, ImageSize target) {
  return std::min(static_cast<double>(target.width) / frame.width,
                  static_cast<double>(target.height) / frame.height);
}

Resized Resize(const FrameFormat& frame, const FitRule& rule) {
  const auto each_side = [&](auto resize) -> Resized {
    return {std::max(resize(frame.width), 1.0), std::max(resize(frame.height), 1.0)};
  };
  const double gain = LetterboxGain(frame, rule.target);
  const Resized uncropped = {std::floor(rule.target.width / rule.crop_fraction),
                             std::floor(rule.target.height / rule.crop_fraction)};
  switch (rule.fit) {
    case Fit::kStretch:
      return {static_cast<double>(rule.target.width), static_cast<double>(rule.target.height)};
    case Fit::kLetterboxTopLeft:
      return each_side([&](double side) { return std::floor(side * gain); });
    case Fit::kLetterboxCentred:
      return each_side([&](double side) { return std::rint(side * gain); });
    case Fit::kLetterboxWarped:
      return {frame.width * gain, frame.height * gain};
    case Fit::kCentreCrop: {
      if (uncropped.width == uncropped.height) {
        const int shorter = std::min(frame.width, frame.height);
        return each_side([&](double side) { return std::floor(uncropped.width * side / shorter); });
      }
      const double ratio = std::min(frame.width / uncropped.width, frame.height / uncropped.height);
      return each_side([&](double side) { return std::rint(side / ratio); });
    }
    case Fit::kStretchAndCrop:
      return uncropped;
    case Fit::kPad:
      break;
  }
  return each_side([](double side) { return side; });
}

// Where the frame begins, on a side that is `spare` pixels longer than the resized frame.
double Origin(Fit fit, double spare) {
  if (fit == Fit::kLetterboxCentred) return std::floor(spare / 2);
  if (fit == Fit::kLetterboxWarped) return spare / 2;
  return fit == Fit::kCentreCrop || fit == Fit::kStretchAndCrop ? std::rint(spare / 2) : 0;
}

AxisPlacement PlaceAxis(Fit fit, int frame, double resized, int input) {
  const double step = frame / resized;
  const double origin = Origin(fit, input - resized);
  // A resize lines up the edges of the first pixels, and a warp their centres.
  const bool warps = fit == Fit::kLetterboxWarped;
  const double edge = warps ? origin + 0.5 - 0.5 / step : origin;
  // A warp shows whatever is less than one of the frame's pixels away from it.
  const double begin = std::max(warps ? std::floor(origin - 1 / step) + 1 : origin, 0.0);
  const double end = std::min<double>(std::ceil(origin + resized), input);
  const double first_centre = begin - edge + 0.5;
  return {.begin = static_cast<int>(begin),
          .end = static_cast<int>(end),
          .first_sample = static_cast<float>(first_centre * step - 0.5),
          .step = static_cast<float>(step),
          .origin = static_cast<float>(origin),
          .to_frame = static_cast<float>(step),
          .first_centre = first_centre,
          .exact_step = step};
}

}  // namespace

ImageSize InputSize(const FrameFormat& frame, const FitRule& rule) {
  const int multiple = rule.size_multiple;
  if (multiple == 0) return rule.target;
  if (rule.fit == Fit::kPad) {
    return {RoundUp(frame.width, multiple), RoundUp(frame.height, multiple)};
  }
  const auto trimmed = [&](int target, double resized) {
    const auto spare = static_cast<int>(std::max(target - resized, 0.0));
    return target - spare / multiple * multiple;
  };
  const Resized resized = Resize(frame, rule);
  return {trimmed(rule.target.width, resized.width), trimmed(rule.target.height, resized.height)};
}

Placement Place(const FrameFormat& frame, const FitRule& rule, ImageSize input) {
  const Resized resized = Resize(frame, rule);
  Placement placement{.x = PlaceAxis(rule.fit, frame.width, resized.width, input.width),
                      .y = PlaceAxis(rule.fit, frame.height, resized.height, input.height)};
  if (rule.single_gain && rule.fit == Fit::kLetterboxTopLeft) {
    placement.x.to_frame = static_cast<float>(1 / LetterboxGain(frame, rule.target));
    placement.y.to_frame = placement.x.to_frame;
  }
  return placement;
}

}  // namespace convlane
