#include "client/draw/canvas.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <utility>

#include "absl/strings/str_split.h"
#include "client/draw/font.h"
#include "client/draw/text.h"

namespace convlane {
namespace {

constexpr float kLabelMargin = 2;  // In the font's units.

// Into [0, limit], NaN too. A negative limit gives 0.
float Clamped(float value, float limit) { return std::max(0.0F, std::min(limit, value)); }

}  // namespace

Colour ColourOfClass(int64_t class_id) {
  constexpr double kGoldenTurn = 0.381966;
  const double hue = 2 * M_PI * (kGoldenTurn * static_cast<double>(class_id) + 0.35);
  Colour colour;
  for (int channel = 0; channel < 3; ++channel) {
    colour[channel] = static_cast<uint8_t>(165 + 90 * std::cos(hue - 2 * M_PI * channel / 3));
  }
  return colour;
}

Canvas::Canvas(Tensor rgb)
    : rgb_(std::move(rgb)),
      pixels_(rgb_.mutable_values<uint8_t>().data()),
      height_(static_cast<int>(rgb_.shape()[0])),
      width_(static_cast<int>(rgb_.shape()[1])) {}

float Canvas::FontUnit() const { return std::max(1.5F, (height() + width()) / 700.0F); }
float Canvas::line_width() const { return 1.5F * FontUnit(); }
float Canvas::label_height() const { return (kGlyphHeight + 1.5F * kLabelMargin) * FontUnit(); }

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

void Canvas::Box(Point top_left, Point bottom_right, Colour colour) {
  const float left = Clamped(top_left.x, width());
  const float top = Clamped(top_left.y, height());
  const float right = Clamped(bottom_right.x, width());
  const float bottom = Clamped(bottom_right.y, height());
  for (const float y : {top, bottom}) Line({left, y}, {right, y}, line_width(), colour);
  for (const float x : {left, right}) Line({x, top}, {x, bottom}, line_width(), colour);
}

void Canvas::Label(Point top_left, std::string_view text, Colour background) {
  const std::string glyphs = OneBytePerCharacter(text);
  const float unit = FontUnit();
  const float label_width = (glyphs.size() * kGlyphAdvance + kLabelMargin) * unit;
  const int left = Clamped(top_left.x, width() - label_width);
  const int top = Clamped(top_left.y, height() - label_height());
  for (int y = top; y < std::min<float>(top + label_height(), height()); ++y) {
    for (int x = left; x < std::min<float>(left + label_width, width()); ++x) {
      Blend(x, y, background, 1);
    }
  }
  Point origin{left + kLabelMargin * unit, top + kLabelMargin * unit};
  for (const char glyph : glyphs) {
    for (const std::string_view stroke : absl::StrSplit(GlyphStrokes(glyph), ' ')) {
      const auto point = [&](size_t at) {
        return Point{origin.x + (stroke[at] - '0') * unit,
                     origin.y + (stroke[at + 1] - '0') * unit};
      };
      for (size_t at = 2; at < stroke.size(); at += 2) {
        Line(point(at - 2), point(at), unit, {0, 0, 0});
      }
    }
    origin.x += kGlyphAdvance * unit;
  }
}

}  // namespace convlane
