#include "server/answers/detect/oriented_boxes.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <limits>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status_macros.h"
#include "kernels/ops/vision/detect_formulas.h"

namespace convlane::models {
namespace {

enum Result : uint8_t { kRanks, kBoxes, kClasses, kAngles };

constexpr double kEpsilon = 1e-7;  // Ultralytics'.
// A letterbox's two gains differ by less than this, and only by rounding.
constexpr float kEqualGains = 0.05F;

struct TurnedBox {
  double x, y, width, height, angle;
};

// With the mean and the covariance of the points in a box.
class Gaussian {
 public:
  explicit Gaussian(const TurnedBox& box) : x_(box.x), y_(box.y) {
    const double along = box.width * box.width / 12;
    const double across = box.height * box.height / 12;
    const double cos = std::cos(box.angle);
    const double sin = std::sin(box.angle);
    xx_ = along * cos * cos + across * sin * sin;
    yy_ = along * sin * sin + across * cos * cos;
    xy_ = (along - across) * cos * sin;
    spread_ = std::sqrt(along * across);
  }

  // By Bhattacharyya's distance, which has a term for the means and one for the shapes.
  bool IsNearer(const Gaussian& other, double distance) const {
    const double xx = xx_ + other.xx_;
    const double yy = yy_ + other.yy_;
    const double xy = xy_ + other.xy_;
    const double dx = x_ - other.x_;
    const double dy = y_ - other.y_;
    const double determinant = xx * yy - xy * xy;
    const double means =
        (xx * dy * dy + yy * dx * dx - 2 * xy * dx * dy) / (4 * (determinant + kEpsilon));
    if (means >= distance) return false;  // Most pairs end here, with no logarithm.
    const double shapes =
        std::log(determinant / (4 * spread_ * other.spread_ + kEpsilon) + kEpsilon) / 2;
    return means + shapes < distance;
  }

 private:
  double x_, y_, xx_, yy_, xy_;
  double spread_;  // The root of the covariance's determinant.
};

// ProbIoU is 1 - sqrt(1 - exp(-distance)).
double DistanceAt(double iou) { return -std::log(1 - (1 - iou) * (1 - iou) + kEpsilon); }

// Sets the object's corners, and the box that encloses them.
void SetCorners(const TurnedBox& box, const Placement& placement, DetectedObject& object) {
  const double to_x = placement.x.to_frame;
  const double to_y = placement.y.to_frame;
  // Where the gains are all but equal, Ultralytics scales each side by one and keeps a rectangle.
  const bool keeps_angles = std::abs(to_x / to_y - 1) < kEqualGains;
  const double skew = keeps_angles ? 1 : to_y / to_x;
  const double cos = std::cos(box.angle);
  const double sin = std::sin(box.angle);
  constexpr float kFar = std::numeric_limits<float>::infinity();
  object.box = {kFar, kFar, -kFar, -kFar};
  for (size_t corner = 0; corner < 4; ++corner) {
    const double along = (corner == 1 || corner == 2 ? 0.5 : -0.5) * box.width * to_x;
    const double across = (corner >= 2 ? 0.5 : -0.5) * box.height * to_y;
    const double point[] = {
        (box.x - placement.x.origin) * to_x + along * cos - across * sin / skew,
        (box.y - placement.y.origin) * to_y + along * sin * skew + across * cos};
    for (size_t axis = 0; axis < 2; ++axis) {
      const auto value = static_cast<float>(point[axis]);
      object.corners[2 * corner + axis] = value;
      object.box[axis] = std::min(object.box[axis], value);
      object.box[2 + axis] = std::max(object.box[2 + axis], value);
    }
  }
}

}  // namespace

absl::Status AddOrientedOutputs(graph::Graph& graph, const Detect& op, graph::Value table,
                                graph::Value head) {
  ASSIGN_OR_RETURN(const std::vector<graph::Value> candidates,
                   graph.ApplyAll(DecodeBoxes{op}, {table, head}));
  ASSIGN_OR_RETURN(const graph::Value angles,
                   graph.Sliced(head, 2, graph.type(head).dim(2) - 1, 1));
  graph.AddOutput("ranks", candidates[kRanks]);
  graph.AddOutput("boxes", candidates[kBoxes]);
  graph.AddOutput("classes", candidates[kClasses]);
  graph.AddOutput("angles", angles);
  return absl::OkStatus();
}

absl::StatusOr<DetectedObjects> SelectOriented(const Detect& op, float iou_threshold,
                                               const Seen& seen, int64_t frame,
                                               std::span<const Tensor> results) {
  const auto ranks = PartOf<uint32_t>(results[kRanks], frame);
  const auto angles = PartOf<float>(results[kAngles], frame);
  std::vector<uint64_t> keys;
  for (int slot = 0; slot < std::ssize(ranks); ++slot) {
    if (ranks[slot] == Candidate::kNonFinite) return NonFinite(frame);
    if (ranks[slot] != Candidate::kRejected) keys.push_back(SortKey(ranks[slot], slot));
  }
  std::ranges::sort(keys, std::greater());
  DetectedObjects objects{.truncated = std::ssize(keys) > op.max_candidates};
  if (objects.truncated) keys.resize(op.max_candidates);

  const double distance = DistanceAt(iou_threshold);
  // As in "Fast NMS", a box suppresses others even if it is suppressed itself.
  absl::flat_hash_map<int, std::vector<Gaussian>> better_by_group;
  for (const uint64_t key : keys) {
    const int slot = SlotOf(key);
    const int class_index = PartOf<int32_t>(results[kClasses], frame)[slot];
    const auto edges = PartOf<float>(results[kBoxes], frame).subspan(int64_t{slot} * 4, 4);
    const TurnedBox box = {(edges[0] + edges[2]) / 2, (edges[1] + edges[3]) / 2,
                           edges[2] - edges[0], edges[3] - edges[1],
                           angles[slot / op.classes_per_anchor]};
    if (!std::isfinite(box.angle)) return NonFinite(frame);
    if (op.suppress) {
      std::vector<Gaussian>& better = better_by_group[op.class_agnostic ? 0 : class_index];
      const Gaussian own(box);
      const bool is_suppressed = std::ranges::any_of(
          better, [&](const Gaussian& other) { return own.IsNearer(other, distance); });
      better.push_back(own);
      if (is_suppressed) continue;
    }
    if (std::ssize(objects.list) == op.max_detections) {
      objects.truncated = true;
      break;
    }
    objects.list.push_back(
        {.score = std::bit_cast<float>(ranks[slot]), .class_index = class_index});
    SetCorners(box, seen.frames[frame].placement, objects.list.back());
  }
  return objects;
}

}  // namespace convlane::models
