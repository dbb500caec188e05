// Labels that do not cover each other.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "absl/status/status.h"
#include "client/draw/canvas.h"

namespace convlane {

struct Label {
  enum class Place : uint8_t {
    kBeside,  // Above its subject, or wherever else next to it there is room.
    kCorner,  // In its subject's top left corner, below any that are there.
    kMiddle,
  };

  std::string text;
  Colour colour = {};
  Rectangle subject;
  Place place = Place::kBeside;
};

// Earlier labels get the better places. One that has to stand apart from its subject is joined to
// it by a line, and one that finds no room nearby is left out.
absl::Status DrawLabels(std::span<const Label> labels, Canvas& canvas);

}  // namespace convlane
