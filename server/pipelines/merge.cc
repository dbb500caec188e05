#include "server/pipelines/merge.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <vector>

#include "server/pipelines/masks.h"
#include "server/pipelines/regions.h"
#include "server/request/objects.h"

namespace convlane::pipelines {
namespace {

using models::FindOutput;
using models::SetValues;
using models::ValuesOf;
using Corners = std::array<std::array<float, 2>, 4>;
using Group = std::vector<int>;  // The best object first.

// Every pair is compared.
constexpr int kMaxObjects = 8192;
constexpr float kLeastOverlap = 0.5;
constexpr float kLeastThresholdToGrow = 0.1F;

float Area(const Rectangle& box) { return (box[2] - box[0]) * (box[3] - box[1]); }

bool Match(const Rectangle& a, const Rectangle& b, bool over_smaller) {
  const float shared = std::max(std::min(a[2], b[2]) - std::max(a[0], b[0]), 0.0F) *
                       std::max(std::min(a[3], b[3]) - std::max(a[1], b[1]), 0.0F);
  const float whole = over_smaller ? std::min(Area(a), Area(b)) : Area(a) + Area(b) - shared;
  return shared > 0 && shared >= kLeastOverlap * whole;
}

std::vector<Group> GroupObjects(std::vector<int> ranking, const std::vector<Rectangle>& boxes,
                                const std::vector<int32_t>& classes, bool grows) {
  std::vector<Group> groups;
  for (auto best = ranking.begin(); best != ranking.end(); ++best) {
    Group& group = groups.emplace_back(1, *best);
    const auto taken = std::remove_if(best + 1, ranking.end(), [&](int other) {
      if (classes[other] != classes[*best] || !Match(boxes[*best], boxes[other], grows)) {
        return false;
      }
      if (grows) group.push_back(other);
      return true;
    });
    ranking.erase(taken, ranking.end());
  }
  return groups;
}

// The rectangle around them all that lies at the first one's angle.
Corners CornersAround(const Group& group, const std::vector<Corners>& all) {
  const Corners& first = all[group.front()];
  if (group.size() == 1) return first;
  const float angle = std::atan2(first[1][1] - first[0][1], first[1][0] - first[0][0]);
  const float cosine = std::cos(angle);
  const float sine = std::sin(angle);
  Rectangle turned = {INFINITY, INFINITY, -INFINITY, -INFINITY};
  for (const int object : group) {
    for (const auto [x, y] : all[object]) {
      const float along = x * cosine + y * sine;
      const float across = y * cosine - x * sine;
      turned = Around(turned, {along, across, along, across});
    }
  }
  const auto corner = [&](int along, int across) {
    return std::array{turned[along] * cosine - turned[across] * sine,
                      turned[along] * sine + turned[across] * cosine};
  };
  return {corner(0, 1), corner(2, 1), corner(2, 3), corner(0, 3)};
}

// Each group's best object grows in place.
void Grow(const std::vector<Group>& groups, std::vector<Rectangle> boxes, Outputs& found) {
  models::WireTensor* oriented = FindOutput(found, "corners");
  std::vector<Corners> corners;
  if (oriented != nullptr) corners = ValuesOf<Corners>(*oriented);
  std::vector<Mask> masks = ReadMasks(found);
  for (const Group& group : groups) {
    const int best = group.front();
    std::vector<Mask> parts;
    for (const int object : group) {
      boxes[best] = Around(boxes[best], boxes[object]);
      if (!masks.empty()) parts.push_back(masks[object]);
    }
    if (!corners.empty()) corners[best] = CornersAround(group, corners);
    if (!masks.empty()) masks[best] = Union(parts);
  }
  SetValues(*FindOutput(found, "boxes"), boxes);
  if (oriented != nullptr) SetValues(*oriented, corners);
  WriteMasks(masks, found);
}

}  // namespace

void MergeObjects(std::optional<float> score_threshold, Outputs& found) {
  const std::vector<float> scores = ValuesOf<float>(*FindOutput(found, "scores"));
  const std::vector<Rectangle> boxes = ValuesOf<Rectangle>(*FindOutput(found, "boxes"));
  std::vector<Group> groups = GroupObjects(models::BestOf(scores, kMaxObjects), boxes,
                                           ValuesOf<int32_t>(*FindOutput(found, "classes")),
                                           score_threshold.value_or(1) >= kLeastThresholdToGrow);
  for (Group& group : groups) {
    while (group.size() > 1 && scores[group.back()] <= score_threshold.value_or(0))
      group.pop_back();
  }
  Grow(groups, boxes, found);

  // From here on, the tiles are one frame.
  models::WireTensor& truncated = *FindOutput(found, "truncated");
  const bool is_cut =
      scores.size() > kMaxObjects || std::ranges::count(ValuesOf<uint8_t>(truncated), 1) > 0;
  truncated = models::ToWire<uint8_t>("truncated", DType::kBool, {1}, {is_cut});
  *FindOutput(found, "counts") =
      models::ToWire<int32_t>("counts", DType::kInt32, {1}, {static_cast<int32_t>(scores.size())});
  std::vector<int> kept;
  for (const Group& group : groups) kept.push_back(group.front());
  models::KeepObjects(found, kept);
}

}  // namespace convlane::pipelines
