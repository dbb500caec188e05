#include "server/pipelines/regions.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "text/quoted.h"

namespace convlane::pipelines {
namespace {

constexpr int kMaxRegions = 256;

absl::StatusOr<Rectangle> ParseRegion(std::string_view text) {
  const std::vector<std::string_view> numbers = absl::StrSplit(text, absl::MaxSplits(',', 4));
  Rectangle region{};
  for (size_t i = 0; i < region.size(); ++i) {
    if (numbers.size() != region.size() || !absl::SimpleAtof(numbers[i], &region[i]) ||
        !std::isfinite(region[i])) {
      return Invalid("parameter regions holds ", Quoted(text),
                     "; each region is x1,y1,x2,y2, with a semicolon before the next");
    }
  }
  if (region[2] - region[0] < 1 || region[3] - region[1] < 1) {
    return Invalid("the region ", Quoted(text), " holds no pixel; it is x1,y1,x2,y2 in the ",
                   "frame's pixels: the top left corner, and then the bottom right");
  }
  return region;
}

// The first pixel, and how many there are.
std::pair<int, int> PixelsOf(float from, float to, int side) {
  const auto edge = [](float at, int least, int most) {
    return static_cast<int>(std::clamp<double>(std::rint(at), least, most));
  };
  const int first = edge(from, 0, side - 1);
  return {first, edge(to, first + 1, side) - first};
}

}  // namespace

absl::StatusOr<std::vector<Rectangle>> ReadRegions(models::ParameterReader& parameters) {
  std::vector<Rectangle> regions;
  const std::optional<std::string> text = parameters.Text("regions");
  if (!text) return regions;
  RETURN_IF_ERROR(
      CheckRange("the number of regions", std::ranges::count(*text, ';') + 1, 1, kMaxRegions));
  for (const std::string_view region : absl::StrSplit(*text, ';')) {
    ASSIGN_OR_RETURN(regions.emplace_back(), ParseRegion(region));
  }
  return regions;
}

Cut CropOf(const Rectangle& rectangle, const FrameFormat& frame) {
  const auto [left, width] = PixelsOf(rectangle[0], rectangle[2], frame.width);
  const auto [top, height] = PixelsOf(rectangle[1], rectangle[3], frame.height);
  return Cut::Whole(frame).Part(left, top, width, height);
}

absl::StatusOr<Cut> CropOfRegion(const Rectangle& region, const FrameFormat& frame) {
  if (region[2] <= 0 || region[3] <= 0 || region[0] >= static_cast<float>(frame.width) ||
      region[1] >= static_cast<float>(frame.height)) {
    return Invalid("the region ", absl::StrJoin(region, ","), " lies outside the frame, which is ",
                   frame.width, "x", frame.height);
  }
  return CropOf(region, frame);
}

}  // namespace convlane::pipelines
