#include "client/draw/labels.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "client/draw/font.h"

namespace convlane {
namespace {

constexpr int kFarthestRows = 3;  // How far a label may stand from its subject, in its own heights.

float Overlap(const Rectangle& a, const Rectangle& b) {
  return std::max(0.0F, std::min(a.right, b.right) - std::max(a.left, b.left)) *
         std::max(0.0F, std::min(a.bottom, b.bottom) - std::max(a.top, b.top));
}

Point NearestIn(const Rectangle& area, Point point) {
  return {std::max(area.left, std::min(point.x, area.right)),
          std::max(area.top, std::min(point.y, area.bottom))};
}

// Top left corners for a label of this size, the best first.
struct Spots {
  std::vector<Point> touching;  // The subject.
  std::vector<Point> apart;
};

Spots SpotsBeside(const Rectangle& subject, float width, float height) {
  const auto [left, top, right, bottom] = subject;
  Spots spots = {{{left, top - height},
                  {left, top},
                  {right - width, top - height},
                  {left, bottom},
                  {right, top},
                  {left - width, top},
                  {left, bottom - height},
                  {right - width, bottom}}};
  for (int row = 1; row <= kFarthestRows; ++row) {
    for (const float x : {left, right - width, right + height, left - width - height}) {
      spots.apart.push_back({x, top - (row + 1) * height});
      spots.apart.push_back({x, bottom + row * height});
      spots.apart.push_back({x, top + row * height});
    }
  }
  return spots;
}

Spots SpotsFor(Label::Place place, const Rectangle& subject, float width, float height) {
  if (place == Label::Place::kBeside) return SpotsBeside(subject, width, height);
  Spots spots;
  if (place == Label::Place::kCorner) {
    for (int row = 0; row <= subject.height() / height + kFarthestRows; ++row) {
      spots.touching.push_back({subject.left, subject.top + row * height});
    }
    return spots;
  }
  for (const int row : {0, -1, 1}) {
    spots.touching.push_back(
        {subject.middle().x - width / 2, subject.middle().y + (row - 0.5F) * height});
  }
  return spots;
}

// The places that are taken, and the subjects that should stay in sight.
class Room {
 public:
  Room(std::span<const Label> labels, const Canvas& canvas) : canvas_(canvas) {
    for (const Label& label : labels) {
      if (label.place == Label::Place::kBeside) subjects_.push_back(canvas.Clipped(label.subject));
    }
  }

  std::optional<Rectangle> Take(const Spots& spots, float width, float height) {
    for (const auto& [corners, may_hide] :
         {std::pair(&spots.touching, false), {&spots.apart, false}, {&spots.touching, true}}) {
      for (const Point corner : *corners) {
        const float left = std::max(0.0F, std::min(std::round(corner.x), canvas_.width() - width));
        const float top = std::max(0.0F, std::min(std::round(corner.y), canvas_.height() - height));
        const Rectangle place = {left, top, left + width, top + height};
        if (IsFree(place) && (may_hide || !Hides(place))) return taken_.emplace_back(place);
      }
    }
    return std::nullopt;
  }

 private:
  bool IsFree(const Rectangle& place) const {
    return std::ranges::none_of(taken_,
                                [&](const Rectangle& one) { return Overlap(place, one) > 0; });
  }

  bool Hides(const Rectangle& place) const {
    return std::ranges::any_of(subjects_, [&](const Rectangle& subject) {
      return Overlap(place, subject) > subject.width() * subject.height() / 4;
    });
  }

  const Canvas& canvas_;
  std::vector<Rectangle> subjects_;
  std::vector<Rectangle> taken_;
};

struct Placed {
  Rectangle place;
  Lettering lettering;
  Colour colour;
};

void Paint(const Placed& label, Canvas& canvas) {
  const auto& [place, lettering, colour] = label;
  const Colour ink = InkFor(colour);
  const Rectangle seen = canvas.Clipped(place);
  const int margin = (static_cast<int>(place.width()) - lettering.width) / 2;
  for (int y = 0; y < seen.height(); ++y) {
    for (int x = 0; x < seen.width(); ++x) {
      canvas.Blend(place.left + x, place.top + y, colour, 1);
      if (x < margin || x - margin >= lettering.width) continue;
      const int cover = lettering.cover[y * lettering.width + x - margin];
      canvas.Blend(place.left + x, place.top + y, ink, cover / 255.0F);
    }
  }
}

}  // namespace

absl::Status DrawLabels(std::span<const Label> labels, Canvas& canvas) {
  Room room(labels, canvas);
  std::vector<Placed> placed;
  for (const Label& label : labels) {
    const Rectangle subject = canvas.Clipped(label.subject);
    const int size = canvas.LetterSize(subject);
    const int margin = size / 4;
    ASSIGN_OR_RETURN(Lettering lettering, Typeset(label.text, size, canvas.width() - 2 * margin));
    const float width = lettering.width + 2 * margin;
    const float height = std::max(1, lettering.height);
    const std::optional<Rectangle> place =
        room.Take(SpotsFor(label.place, subject, width, height), width, height);
    if (!place) continue;
    const Point on_label = NearestIn(*place, subject.middle());
    if (label.place == Label::Place::kBeside) {
      canvas.Line(on_label, NearestIn(subject, on_label), canvas.LineWidth(subject) / 2,
                  label.colour);
    }
    placed.push_back({*place, std::move(lettering), label.colour});
  }
  for (const Placed& label : placed) Paint(label, canvas);  // Over all those lines.
  return absl::OkStatus();
}

}  // namespace convlane
