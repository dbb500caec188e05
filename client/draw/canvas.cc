#include "client/draw/canvas.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace convlane {
namespace {

// Into [0, limit], NaN too. A negative limit gives 0.
float Clamped(float value, float limit) { return std::max(0.0F, std::min(limit, value)); }

}  // namespace

Canvas::Canvas(Tensor rgb)
    : rgb_(std::move(rgb)),
      pixels_(rgb_.mutable_values<uint8_t>().data()),
      height_(static_cast<int>(rgb_.shape()[0])),
      width_(static_cast<int>(rgb_.shape()[1])) {}

Rectangle Canvas::Clipped(const Rectangle& area) const {
  return {Clamped(area.left, width()), Clamped(area.top, height()), Clamped(area.right, width()),
          Clamped(area.bottom, height())};
}

int Canvas::LetterSize(const Rectangle& subject) const {
  constexpr float kLeastLegible = 12;
  const float usual = std::max(kLeastLegible + 2, (height() + width()) / 130.0F);
  const float least = std::max(kLeastLegible, usual / 3);
  return static_cast<int>(
      least + Clamped((subject.width() + subject.height()) / 14 - least, usual - least));
}

void Canvas::Line(Point from, Point to, float thickness, Colour colour) {
  const float reach = thickness / 2 + 0.5F;
  const Point along{to.x - from.x, to.y - from.y};
  const float per_length = 1 / std::max(along.x * along.x + along.y * along.y, 1e-6F);
  const int top = Clamped(std::min(from.y, to.y) - reach, height());
  const int bottom = Clamped(std::max(from.y, to.y) + reach + 1, height());
  for (int y = top; y < bottom; ++y) {
    const float down = y + 0.5F - from.y;
    // Only the part of the line within reach of this row can cover it.
    const auto x_at = [&](float offset, float if_level) {
      return from.x + along.x * (along.y == 0 ? if_level : Clamped((down + offset) / along.y, 1));
    };
    const auto [least, most] = std::minmax({x_at(-reach, 0), x_at(reach, 1)});
    const int right = Clamped(most + reach + 1, width());
    for (int x = Clamped(least - reach, width()); x < right; ++x) {
      const float across = x + 0.5F - from.x;
      const float share = Clamped((across * along.x + down * along.y) * per_length, 1);
      const Point gap{across - share * along.x, down - share * along.y};
      const float cover = reach - std::sqrt(gap.x * gap.x + gap.y * gap.y);
      if (cover > 0) Blend(x, y, colour, std::min(cover, 1.0F));
    }
  }
}

void Canvas::Box(const Rectangle& box, Colour colour) {
  const Rectangle seen = Clipped(box);
  const auto [left, top, right, bottom] = seen;
  for (const float y : {top, bottom}) Line({left, y}, {right, y}, LineWidth(seen), colour);
  for (const float x : {left, right}) Line({x, top}, {x, bottom}, LineWidth(seen), colour);
}

}  // namespace convlane
