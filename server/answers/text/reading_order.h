// The order in which lines of text are read.
#pragma once

#include <span>
#include <vector>

#include "server/answers/text/text_boxes.h"

namespace convlane::models {

// The indices of lines that begin at `starts`: from the top, and from the left among neighbours at
// about the same height.
std::vector<int> ReadingOrder(std::span<const MapPoint> starts);

}  // namespace convlane::models
