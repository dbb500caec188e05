#include "kernels/ops/vision/frame_placement.h"

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "kernels/ops/arithmetic.h"

namespace convlane {
namespace {

// Whole numbers, but for the warps. The arithmetic is Python's, in doubles and in the same
// order, for a product that falls just short of a whole number loses a pixel there too.
struct Resized {
  double width;
  double height;
};

double LetterboxGain(const FrameFormat& frame, ImageSize target) {
  return std::min(static_cast<double>(target.width) / frame.width,
                  static_cast<double>(target.height) / frame.height);
}

// A line's input is `target` times one of these wide, so that a model has few plans.
constexpr double kLineWidths[] = {1, 1.5, 2, 3, 4, 6, 8, 12, 16};
// How far a side may exceed its target with kLeastScaling. Only a sliver of a frame is squeezed.
constexpr double kMostElongation = 4;

int LineWidthFor(double width, const FitRule& rule) {
  int chosen = rule.target.width;
  if (rule.size_multiple == 0) return chosen;
  for (const double factor : kLineWidths) {
    chosen = RoundUp(static_cast<int>(rule.target.width * factor), rule.size_multiple);
    if (chosen >= width) break;
  }
  return chosen;
}

Resized ResizeLine(const FrameFormat& frame, const FitRule& rule) {
  const double height = rule.target.height;
  const double width = std::ceil(height * (static_cast<double>(frame.width) / frame.height));
  return {std::min<double>(width, LineWidthFor(width, rule)), height};
}

Resized ResizeShorterSide(const FrameFormat& frame, ImageSize target) {
  const auto [shorter, longer] = std::minmax<double>({1.0 * frame.width, 1.0 * frame.height});
  const auto [wanted, most] = std::minmax<double>({1.0 * target.width, 1.0 * target.height});
  const double exact = longer / shorter * wanted > most ? most * shorter / longer : wanted;
  const double across = std::max(std::rint(exact), 1.0);
  // transformers leaves a frame alone whose shorter side is right already.
  const bool is_kept = across == shorter && exact >= 1;
  const double along = is_kept ? longer : std::floor(exact * longer / shorter);
  return frame.width < frame.height ? Resized{across, along} : Resized{along, across};
}

double NearestMultiple(double side, int multiple) {
  return std::max(std::rint(side / multiple), 1.0) * multiple;
}

Resized ResizeLeast(const FrameFormat& frame, const FitRule& rule) {
  const double across = static_cast<double>(rule.target.width) / frame.width;
  const double down = static_cast<double>(rule.target.height) / frame.height;
  const double gain = std::abs(1 - across) < std::abs(1 - down) ? across : down;
  const auto scaled = [&](int side, int target) {
    return NearestMultiple(std::min(gain * side, kMostElongation * target), rule.size_multiple);
  };
  return {scaled(frame.width, rule.target.width), scaled(frame.height, rule.target.height)};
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
    case Fit::kLetterboxUnbiased:
      return {frame.width * gain * std::max(rule.target.width - 1, 1) / rule.target.width,
              frame.height * gain * std::max(rule.target.height - 1, 1) / rule.target.height};
    case Fit::kShrink:
      return each_side([&](double side) {
        return NearestMultiple(std::floor(side * std::min(gain, 1.0)), rule.size_multiple);
      });
    case Fit::kLeastScaling:
      return ResizeLeast(frame, rule);
    case Fit::kShorterSide:
      return ResizeShorterSide(frame, rule.target);
    case Fit::kTextLine:
      return ResizeLine(frame, rule);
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
double Origin(const FitRule& rule, double spare) {
  const Fit fit = rule.fit;
  if (fit == Fit::kLetterboxCentred) return std::floor(spare / 2);
  if (fit == Fit::kLetterboxWarped) return spare / 2;
  if (fit == Fit::kLetterboxUnbiased) return (spare - 1) / 2;
  if (!Crops(fit)) return 0;
  return rule.crop_rounds_down ? std::ceil(spare / 2) : std::rint(spare / 2);
}

AxisPlacement PlaceAxis(const FitRule& rule, int frame, double resized, int input) {
  const double step = frame / resized;
  const double origin = Origin(rule, input - resized);
  // A resize lines up the edges of the first pixels, and a warp their centres.
  const bool warps = Warps(rule.fit);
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
  const Resized resized = Resize(frame, rule);
  if (rule.fit == Fit::kTextLine) return {LineWidthFor(resized.width, rule), rule.target.height};
  if (FollowsTheFrame(rule.fit)) {
    return {RoundUp(static_cast<int>(resized.width), multiple),
            RoundUp(static_cast<int>(resized.height), multiple)};
  }
  const auto trimmed = [&](int target, double side) {
    const auto spare = static_cast<int>(std::max(target - side, 0.0));
    return target - spare / multiple * multiple;
  };
  return {trimmed(rule.target.width, resized.width), trimmed(rule.target.height, resized.height)};
}

Placement Place(const FrameFormat& frame, const FitRule& rule, ImageSize input) {
  const Resized resized = Resize(frame, rule);
  Placement placement{.x = PlaceAxis(rule, frame.width, resized.width, input.width),
                      .y = PlaceAxis(rule, frame.height, resized.height, input.height)};
  if (rule.single_gain && rule.fit == Fit::kLetterboxTopLeft) {
    placement.x.to_frame = static_cast<float>(1 / LetterboxGain(frame, rule.target));
    placement.y.to_frame = placement.x.to_frame;
  }
  return placement;
}

}  // namespace convlane
