#include "server/pipelines/merge.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <span>
#include <tuple>
#include <utility>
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

enum class Rule : uint8_t { kOverUnion, kOverSmaller, kSameLine };

float Width(const Rectangle& box) { return box[2] - box[0]; }
float Height(const Rectangle& box) { return box[3] - box[1]; }
float Area(const Rectangle& box) { return Width(box) * Height(box); }

Rectangle Shared(const Rectangle& a, const Rectangle& b) {
  return {std::max(a[0], b[0]), std::max(a[1], b[1]), std::min(a[2], b[2]), std::min(a[3], b[3])};
}

bool IsEmpty(const Rectangle& box) { return !(Width(box) > 0 && Height(box) > 0); }

bool Match(const Rectangle& a, const Rectangle& b, Rule rule) {
  const Rectangle shared = Shared(a, b);
  if (IsEmpty(shared)) return false;
  if (rule == Rule::kSameLine) {
    // Two tiles' pieces of a long line share only a little of its length.
    const float least_width =
        std::min(kLeastOverlap * std::min(Width(a), Width(b)), std::max(Height(a), Height(b)));
    return Height(shared) >= kLeastOverlap * std::min(Height(a), Height(b)) &&
           Width(shared) >= least_width;
  }
  const float whole =
      rule == Rule::kOverSmaller ? std::min(Area(a), Area(b)) : Area(a) + Area(b) - Area(shared);
  return Area(shared) >= kLeastOverlap * whole;
}

// Coordinates along an oriented box's first side, and across it.
struct Axes {
  explicit Axes(const Corners& corners) {
    const float across = corners[1][0] - corners[0][0];
    const float down = corners[1][1] - corners[0][1];
    length = std::hypot(across, down);
    if (length > 0) std::tie(cosine, sine) = std::pair(across / length, down / length);
  }

  Rectangle Enclosing(const Corners& corners) const {
    Rectangle box = {INFINITY, INFINITY, -INFINITY, -INFINITY};
    for (const auto [x, y] : corners) {
      const float along = x * cosine + y * sine;
      const float across = y * cosine - x * sine;
      box = Around(box, {along, across, along, across});
    }
    return box;
  }

  Corners CornersOf(const Rectangle& box) const {
    const auto corner = [&](int along, int across) {
      return std::array{box[along] * cosine - box[across] * sine,
                        box[along] * sine + box[across] * cosine};
    };
    return {corner(0, 1), corner(2, 1), corner(2, 3), corner(0, 3)};
  }

  float length = 0;
  float cosine = 1;
  float sine = 0;
};

struct Shapes {
  explicit Shapes(const Outputs& found) : boxes(ValuesOf<Rectangle>(*FindOutput(found, "boxes"))) {
    if (const auto* oriented = FindOutput(found, "corners")) corners = ValuesOf<Corners>(*oriented);
    for (const Corners& each : corners) axes.emplace_back(each);
  }

  // A short piece, as at a tile's edge, shows little of the angle.
  const Axes& AxesOf(std::span<const int> objects) const {
    return axes[std::ranges::max(objects, {}, [&](int object) { return axes[object].length; })];
  }

  // Slanted neighbours have upright boxes that overlap, although they do not touch.
  bool Overlap(int a, int b, Rule rule) const {
    if (corners.empty()) return Match(boxes[a], boxes[b], rule);
    if (IsEmpty(Shared(boxes[a], boxes[b]))) return false;
    const Axes& turned = AxesOf(std::array{a, b});
    return Match(turned.Enclosing(corners[a]), turned.Enclosing(corners[b]), rule);
  }

  Corners CornersAround(const Group& group) const {
    if (group.size() == 1) return corners[group.front()];
    const Axes& turned = AxesOf(group);
    Rectangle box = turned.Enclosing(corners[group.front()]);
    for (const int object : group) box = Around(box, turned.Enclosing(corners[object]));
    return turned.CornersOf(box);
  }

  std::vector<Rectangle> boxes;
  std::vector<Corners> corners;  // Empty unless they are oriented.
  std::vector<Axes> axes;
};

std::vector<Group> GroupObjects(std::vector<int> ranking, const Shapes& shapes,
                                const std::vector<int32_t>& classes, Rule rule) {
  std::vector<Group> groups;
  for (auto best = ranking.begin(); best != ranking.end(); ++best) {
    Group& group = groups.emplace_back(1, *best);
    const auto taken = std::remove_if(best + 1, ranking.end(), [&](int other) {
      if (classes[other] != classes[*best] || !shapes.Overlap(*best, other, rule)) return false;
      if (rule != Rule::kOverUnion) group.push_back(other);
      return true;
    });
    ranking.erase(taken, ranking.end());
  }
  return groups;
}

// Each group's best object grows in place.
void Grow(const std::vector<Group>& groups, Shapes shapes, Outputs& found) {
  std::vector<Mask> masks = ReadMasks(found);
  for (const Group& group : groups) {
    const int best = group.front();
    std::vector<Mask> parts;
    for (const int object : group) {
      shapes.boxes[best] = Around(shapes.boxes[best], shapes.boxes[object]);
      if (!masks.empty()) parts.push_back(masks[object]);
    }
    if (!shapes.corners.empty()) shapes.corners[best] = shapes.CornersAround(group);
    if (!masks.empty()) masks[best] = Union(parts);
  }
  SetValues(*FindOutput(found, "boxes"), shapes.boxes);
  if (auto* oriented = FindOutput(found, "corners")) SetValues(*oriented, shapes.corners);
  WriteMasks(masks, found);
}

void Merge(Rule rule, std::optional<float> score_threshold, Outputs& found) {
  const std::vector<float> scores = ValuesOf<float>(*FindOutput(found, "scores"));
  Shapes shapes(found);
  std::vector<Group> groups = GroupObjects(models::BestOf(scores, kMaxObjects), shapes,
                                           ValuesOf<int32_t>(*FindOutput(found, "classes")), rule);
  for (Group& group : groups) {
    while (group.size() > 1 && scores[group.back()] <= score_threshold.value_or(0))
      group.pop_back();
  }
  Grow(groups, std::move(shapes), found);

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

}  // namespace

void MergeObjects(std::optional<float> score_threshold, Outputs& found) {
  const bool grows = score_threshold.value_or(1) >= kLeastThresholdToGrow;
  Merge(grows ? Rule::kOverSmaller : Rule::kOverUnion, score_threshold, found);
}

void MergeLines(Outputs& found) {
  // A line that has grown may now reach more of its own pieces.
  const auto count = [&] { return FindOutput(found, "scores")->shape[0]; };
  for (int64_t before = -1; std::exchange(before, count()) != count();) {
    Merge(Rule::kSameLine, std::nullopt, found);
  }
}

}  // namespace convlane::pipelines
