#include "kernels/ops/frame_row.h"

#include <algorithm>
#include <cmath>
#include <cstdint>

namespace convlane {
namespace {

// A side of `frame` pixels, resized to `resized` and laid at `origin` on a side of `input`.
AxisPlacement PlaceAxis(int frame, int input, int64_t resized, int64_t origin, double to_frame) {
  const double step = frame / static_cast<double>(resized);
  const int64_t begin = std::max<int64_t>(origin, 0);
  return {
      .begin = static_cast<int>(begin),
      .end = static_cast<int>(std::min<int64_t>(origin + resized, input)),
      .first_sample = static_cast<float>((static_cast<double>(begin - origin) + 0.5) * step - 0.5),
      .step = static_cast<float>(step),
      .origin = static_cast<float>(origin),
      .to_frame = static_cast<float>(to_frame)};
}

}  // namespace

Placement Place(const FrameFormat& frame, Fit fit, int width, int height, double crop_fraction) {
  // Fits that keep the aspect scale both axes by to / from, which one axis decides.
  const bool is_wider = int64_t{frame.width} * height > int64_t{frame.height} * width;
  const bool by_width = is_wider != (fit == Fit::kCentreCrop);
  const int64_t from = by_width ? frame.width : frame.height;
  int64_t to = by_width ? width : height;
  if (fit == Fit::kCentreCrop) to = static_cast<int64_t>(static_cast<double>(to) / crop_fraction);
  const double to_frame = static_cast<double>(from) / static_cast<double>(to);

  const auto place = [&](int side, int input) {
    const int64_t floored = std::max<int64_t>(side * to / from, 1);
    switch (fit) {
      case Fit::kStretch:
        return PlaceAxis(side, input, input, 0, static_cast<double>(side) / input);
      case Fit::kLetterboxTopLeft:
        return PlaceAxis(side, input, floored, 0, to_frame);
      case Fit::kLetterboxCentred: {
        const double exact = static_cast<double>(side * to) / static_cast<double>(from);
        const int64_t rounded = std::max<int64_t>(std::llrint(exact), 1);
        return PlaceAxis(side, input, rounded, (input - rounded) / 2, to_frame);
      }
      case Fit::kCentreCrop:
        return PlaceAxis(side, input, floored,
                         std::llrint(static_cast<double>(input - floored) / 2), to_frame);
      case Fit::kPad:
        break;
    }
    return PlaceAxis(side, input, side, 0, 1);
  };
  return {.x = place(frame.width, width), .y = place(frame.height, height)};
}

}  // namespace convlane
