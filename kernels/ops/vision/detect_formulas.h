// What detect.h's primitives do for one anchor, on the host and the device. In each function,
// `read(channel)` gives a value of that anchor in the head.
#pragma once

#include <array>
#include <cfloat>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>

#include "kernels/ops/dtype.h"
#include "kernels/ops/vision/box_filter.h"
#include "kernels/ops/vision/detect.h"

namespace convlane {

// In the network's pixels.
struct alignas(16) Box {
  float x1, y1, x2, y2;
};

CONVLANE_HOST_DEVICE inline bool IsFinite(float x) { return fabsf(x) <= FLT_MAX; }

// The best of the scores seen, and the first of equals. One that is not finite beats all others.
struct BestClass {
  float score = -std::numeric_limits<float>::infinity();
  int index = 0;

  CONVLANE_HOST_DEVICE void Add(float other_score, int other_index) {
    Merge({IsFinite(other_score) ? other_score : std::numeric_limits<float>::infinity(),
           other_index});
  }
  CONVLANE_HOST_DEVICE void Merge(const BestClass& other) {
    if (other.score > score || (other.score == score && other.index < index)) *this = other;
  }
};

struct Cell {
  float x = 0;
  float y = 0;
  float stride = 1;
};

// A head without grids has one cell, at the origin and of stride 1.
CONVLANE_HOST_DEVICE inline Cell CellOf(const Detect& op, int anchor) {
  for (int i = 0; i < op.grid_count; ++i) {
    const Detect::Grid& grid = op.grids[i];
    if (anchor < grid.rows * grid.columns) {
      const int row = anchor / grid.columns;
      return {static_cast<float>(anchor - row * grid.columns), static_cast<float>(row),
              static_cast<float>(grid.stride)};
    }
    anchor -= grid.rows * grid.columns;
  }
  return {};
}

// The mean of 0 .. bins - 1 under the softmax of a side's logits.
template <class Read>
CONVLANE_HOST_DEVICE inline float SideDistance(const Read& read, int side, int bins) {
  const int first = side * bins;
  float highest = read(first);
  for (int i = 1; i < bins; ++i) highest = fmaxf(highest, read(first + i));
  float total = 0;
  float weighted = 0;
  for (int i = 0; i < bins; ++i) {
    const float weight = expf(read(first + i) - highest);
    total += weight;
    weighted += weight * static_cast<float>(i);
  }
  return weighted / total;
}

template <class Read>
CONVLANE_HOST_DEVICE inline Box DecodeBox(const Detect& op, const Read& read, int anchor) {
  if (op.boxes == Detect::Boxes::kCorners) return {read(0), read(1), read(2), read(3)};
  const Cell cell = CellOf(op, anchor);
  if (op.boxes == Detect::Boxes::kSideBins) {
    return {(cell.x + 0.5F - SideDistance(read, 0, op.bins)) * cell.stride,
            (cell.y + 0.5F - SideDistance(read, 1, op.bins)) * cell.stride,
            (cell.x + 0.5F + SideDistance(read, 2, op.bins)) * cell.stride,
            (cell.y + 0.5F + SideDistance(read, 3, op.bins)) * cell.stride};
  }
  const bool logarithmic = op.boxes == Detect::Boxes::kCellOffsets;
  const float x = (read(0) + cell.x) * cell.stride;
  const float y = (read(1) + cell.y) * cell.stride;
  const float half_width = (logarithmic ? expf(read(2)) : read(2)) * cell.stride / 2;
  const float half_height = (logarithmic ? expf(read(3)) : read(3)) * cell.stride / 2;
  return {x - half_width, y - half_height, x + half_width, y + half_height};
}

struct Candidate {
  // Ranks that are not a score.
  static constexpr uint32_t kRejected = 0;
  static constexpr uint32_t kNonFinite = UINT32_MAX;

  uint32_t rank = kRejected;  // The bits of a positive score, which sort as the score does.
  int class_index = 0;
  Box box = {};
};

template <class Read>
CONVLANE_HOST_DEVICE inline float ScoreFor(const Detect& op, const Read& read,
                                           const BestClass& best) {
  const float product =
      best.score * (op.objectness_at == Detect::kAbsent ? 1 : read(op.objectness_at));
  return op.root_score && product > 0 ? sqrtf(product) : product;
}

template <class Read>
CONVLANE_HOST_DEVICE inline Candidate Judge(const Detect& op, const FrameRow& frame,
                                            const Read& read, int anchor, const BestClass& best) {
  if (frame.data == nullptr) return {};
  const float score = ScoreFor(op, read, best);
  if (!IsFinite(score)) return {.rank = Candidate::kNonFinite};
  if (score <= FilterOf(frame).score_threshold) return {};

  Candidate candidate{.class_index = best.index};
  if (op.class_at != Detect::kAbsent) {
    const float named = read(op.class_at);
    const bool is_class = named >= 0 && named < static_cast<float>(op.classes);
    if (!is_class) return {.rank = Candidate::kNonFinite};
    candidate.class_index = static_cast<int>(named);
  }
  if (!FilterOf(frame).Wants(candidate.class_index)) return {};

  const Box box = DecodeBox(op, read, anchor);
  if (!IsFinite(box.x2 - box.x1) || !IsFinite(box.y2 - box.y1)) {
    return {.rank = Candidate::kNonFinite};
  }
  candidate.box = box;
  memcpy(&candidate.rank, &score, sizeof(score));
  return candidate;
}

// The best of the classes that `before` beats.
template <class Read>
CONVLANE_HOST_DEVICE inline BestClass NextClass(const Detect& op, const Read& read,
                                                const BestClass& before) {
  BestClass next;
  for (int c = 0; c < op.score_count(); ++c) {
    const float score = read(op.scores_at + c);
    if (score < before.score || (score == before.score && c > before.index)) next.Add(score, c);
  }
  return next;
}

// Calls `take(slot, candidate)` for each of the anchor's slots, which hold its best classes in
// turn.
template <class Read, class Take>
CONVLANE_HOST_DEVICE inline void JudgeAnchor(const Detect& op, const FrameRow& frame,
                                             const Read& read, int anchor, BestClass best,
                                             const Take& take) {
  for (int i = 0; i < op.classes_per_anchor; ++i) {
    // Once a class is below the threshold, it stands for the worse ones too.
    if (i > 0 && ScoreFor(op, read, best) > FilterOf(frame).score_threshold)
      best = NextClass(op, read, best);
    take(anchor * op.classes_per_anchor + i, Judge(op, frame, read, anchor, best));
  }
}

// Higher for a better score, and among equal scores for an earlier slot.
CONVLANE_HOST_DEVICE inline uint64_t SortKey(uint32_t rank, int slot) {
  return uint64_t{rank} << 32 | ~static_cast<uint32_t>(slot);
}
CONVLANE_HOST_DEVICE inline int SlotOf(uint64_t key) {
  return static_cast<int>(~static_cast<uint32_t>(key));
}

// A candidate and its place.
struct Keyed {
  uint64_t key;
  int class_index;
  Box box;

  CONVLANE_HOST_DEVICE float score() const {
    const auto rank = static_cast<uint32_t>(key >> 32);
    float value = 0;
    memcpy(&value, &rank, sizeof(value));
    return value;
  }
  CONVLANE_HOST_DEVICE int Anchor(const Detect& op) const {
    return SlotOf(key) / op.classes_per_anchor;
  }
};

// A box suppresses only those of its own group.
CONVLANE_HOST_DEVICE inline int RivalGroup(const SelectBoxes& op, int class_index) {
  return op.class_agnostic ? 0 : class_index;
}

// Whether intersection over union is above the threshold.
CONVLANE_HOST_DEVICE inline bool Overlaps(const Box& a, const Box& b, float iou_threshold) {
  const float shared = fmaxf(fminf(a.x2, b.x2) - fmaxf(a.x1, b.x1), 0) *
                       fmaxf(fminf(a.y2, b.y2) - fmaxf(a.y1, b.y1), 0);
  const float both = (a.x2 - a.x1) * (a.y2 - a.y1) + (b.x2 - b.x1) * (b.y2 - b.y1);
  // Rounding could take the union below the intersection, and then 1 would suppress equal boxes.
  return shared > iou_threshold * fmaxf(both - shared, shared);
}

// One column of a kept candidate's row in the result.
template <class Read>
CONVLANE_HOST_DEVICE inline float DetectionValue(const Detect& op, const FrameRow& frame,
                                                 const Read& read, const Keyed& kept, int column) {
  const auto to_frame = [&](float coordinate, bool is_x, bool clip) {
    const AxisPlacement& axis = is_x ? frame.placement.x : frame.placement.y;
    const float mapped = (coordinate - axis.origin) * axis.to_frame;
    const auto side = static_cast<float>(is_x ? frame.format.width : frame.format.height);
    return clip ? fminf(fmaxf(mapped, 0), side) : mapped;
  };
  if (column == Detect::kScore) return kept.score();
  if (column == Detect::kClass) return static_cast<float>(kept.class_index);
  if (column == Detect::kAnchor) return static_cast<float>(kept.Anchor(op));
  if (column < Detect::kScore) {
    const bool is_x = column % 2 == 0;
    const float low = is_x ? kept.box.x1 : kept.box.y1;
    const float high = is_x ? kept.box.x2 : kept.box.y2;
    return to_frame(column < Detect::kX2 ? low : high, is_x, op.clip);
  }
  const int index = column - Detect::kKeypoints;
  const float value = read(op.keypoints_at + index);
  const int part = index % op.keypoint_values;
  if (part == 2) return value;
  const Cell cell = CellOf(op, kept.Anchor(op));
  return to_frame((value + (part == 0 ? cell.x : cell.y)) * cell.stride, part == 0,
                  op.clip_keypoints);
}

// Indexed by Detect::Summary.
using Summary = std::array<int, SelectBoxes::kFirstSlot>;

}  // namespace convlane
