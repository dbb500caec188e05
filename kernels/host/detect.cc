// DecodeBoxes, SelectBoxes and GatherBoxes.

#include <algorithm>
#include <cstdint>
#include <functional>
#include <vector>

#include "kernels/host/frame_table.h"
#include "kernels/host/loops.h"
#include "kernels/host/parallel.h"
#include "kernels/ops/vision/detect_formulas.h"

namespace convlane::host {
namespace {

template <class T>
T& At(const Array& array, int64_t frame, int64_t row, int64_t column = 0) {
  const Dims& strides = array.view.strides;
  return array.data<T>()[frame * strides[0] + row * strides[1] + column * strides.back()];
}

// One frame of a head.
template <class T>
struct Head {
  Head(const Array& heads, int64_t frame)
      : data(&At<T>(heads, frame, 0)),
        anchors(static_cast<int>(heads.view.shape[1])),
        anchor_stride(heads.view.strides[1]),
        channel_stride(heads.view.strides[2]) {}

  auto ReaderOf(int anchor) const {
    return [values = data + anchor * anchor_stride, stride = channel_stride](int channel) {
      return static_cast<float>(values[channel * stride]);
    };
  }

  const T* data;
  int anchors;
  int64_t anchor_stride;
  int64_t channel_stride;
};

void VisitHead(const Array& heads, int64_t frame, const auto& visit) {
  if (heads.view.dtype == DType::kFloat16) return visit(Head<Half>(heads, frame));
  visit(Head<float>(heads, frame));
}

// One frame's, in the three arrays that `arrays` begin with.
class Candidates {
 public:
  Candidates(Arrays arrays, int64_t frame)
      : ranks_(arrays[0]), boxes_(arrays[1]), classes_(arrays[2]), frame_(frame) {}

  int slots() const { return static_cast<int>(ranks_.view.shape[1]); }
  uint32_t rank(int slot) const { return At<int32_t>(ranks_, frame_, slot); }

  Keyed Get(int slot) const {
    return {SortKey(rank(slot), slot),
            At<int32_t>(classes_, frame_, slot),
            {Side(slot, 0), Side(slot, 1), Side(slot, 2), Side(slot, 3)}};
  }

  void Set(int slot, const Candidate& candidate) const {
    At<int32_t>(ranks_, frame_, slot) = static_cast<int32_t>(candidate.rank);
    if (candidate.rank == Candidate::kRejected) return;
    At<int32_t>(classes_, frame_, slot) = candidate.class_index;
    const Box& box = candidate.box;
    int side = 0;
    for (const float value : {box.x1, box.y1, box.x2, box.y2}) Side(slot, side++) = value;
  }

 private:
  float& Side(int slot, int side) const { return At<float>(boxes_, frame_, slot, side); }

  const Array& ranks_;
  const Array& boxes_;
  const Array& classes_;
  int64_t frame_;
};

template <class T>
std::vector<BestClass> BestClasses(const Detect& op, const Head<T>& head) {
  std::vector<BestClass> best(head.anchors);
  // Few enough anchors that their cache lines last from one class to the next, in either layout.
  constexpr int kAnchorsAtOnce = 64;
  const auto score = [&](int64_t begin, int64_t end) {
    for (auto first = static_cast<int>(begin); first < end; first += kAnchorsAtOnce) {
      const int last = std::min(first + kAnchorsAtOnce, static_cast<int>(end));
      for (int c = 0; c < op.score_count(); ++c) {
        for (int a = first; a < last; ++a) best[a].Add(head.ReaderOf(a)(op.scores_at + c), c);
      }
    }
  };
  ParallelFor(head.anchors, int64_t{head.anchors} * op.score_count(), score);
  return best;
}

struct Selection {
  std::vector<Keyed> kept;
  bool truncated = false;
  bool non_finite = false;
};

Selection Select(const SelectBoxes& op, const Candidates& candidates, float iou_threshold) {
  std::vector<Keyed> sorted;
  for (int slot = 0; slot < candidates.slots(); ++slot) {
    if (candidates.rank(slot) == Candidate::kNonFinite) return {.non_finite = true};
    if (candidates.rank(slot) != Candidate::kRejected) sorted.push_back(candidates.Get(slot));
  }
  std::ranges::sort(sorted, std::greater(), &Keyed::key);

  Selection selection{.truncated = std::ssize(sorted) > op.max_candidates};
  if (selection.truncated) sorted.resize(op.max_candidates);
  for (const Keyed& candidate : sorted) {
    const auto suppresses = [&](const Keyed& kept) {
      return RivalGroup(op, kept.class_index) == RivalGroup(op, candidate.class_index) &&
             Overlaps(kept.box, candidate.box, iou_threshold);
    };
    if (op.suppress && std::ranges::any_of(selection.kept, suppresses)) continue;
    if (std::ssize(selection.kept) == op.max_detections) {
      selection.truncated = true;
      break;
    }
    selection.kept.push_back(candidate);
  }
  return selection;
}

}  // namespace

void Compute(const DecodeBoxes& op, Arrays inputs, Arrays outputs) {
  const Detect& detect = op.detect;
  for (int64_t n = 0; n < inputs[0].view.shape[0]; ++n) {
    const FrameRow& frame = RowOf(inputs[0], n);
    const Candidates candidates(outputs, n);
    const auto set = [&](int slot, const Candidate& each) { candidates.Set(slot, each); };
    VisitHead(inputs[1], n, [&](const auto& head) {
      const std::vector<BestClass> best = BestClasses(detect, head);
      for (int anchor = 0; anchor < head.anchors; ++anchor) {
        JudgeAnchor(detect, frame, head.ReaderOf(anchor), anchor, best[anchor], set);
      }
      for (int slot = head.anchors * detect.classes_per_anchor; slot < candidates.slots(); ++slot) {
        set(slot, {});
      }
    });
  }
}

void Compute(const SelectBoxes& op, Arrays inputs, Arrays outputs) {
  for (int64_t n = 0; n < inputs[0].view.shape[0]; ++n) {
    const auto [kept, truncated, non_finite] =
        Select(op, Candidates(inputs.subspan(SelectBoxes::kRanks), n),
               FilterOf(RowOf(inputs[0], n)).iou_threshold);
    int at = 0;
    for (const int value : Summary{static_cast<int>(kept.size()), truncated, non_finite}) {
      At<int32_t>(outputs[0], n, at++) = value;
    }
    for (int i = 0; i < op.max_detections; ++i) {
      At<int32_t>(outputs[0], n, at++) = i < std::ssize(kept) ? SlotOf(kept[i].key) : 0;
    }
  }
}

void Compute(const GatherBoxes& op, Arrays inputs, Arrays outputs) {
  const Detect& detect = op.detect;
  for (int64_t n = 0; n < inputs[0].view.shape[0]; ++n) {
    const FrameRow& frame = RowOf(inputs[0], n);
    const Candidates candidates(inputs.subspan(GatherBoxes::kRanks), n);
    const auto chosen = [&](int at) { return At<int32_t>(inputs[GatherBoxes::kChosen], n, at); };
    const auto write_row = [&](int row, const auto& value_at) {
      for (int column = 0; column < detect.columns(); ++column) {
        At<float>(outputs[0], n, row, column) = static_cast<float>(value_at(column));
      }
    };
    write_row(0, [&](int column) { return column < SelectBoxes::kFirstSlot ? chosen(column) : 0; });
    const int count = chosen(Detect::kCount);
    VisitHead(inputs[GatherBoxes::kHead], n, [&](const auto& head) {
      for (int i = 0; i < count; ++i) {
        const Keyed kept = candidates.Get(chosen(SelectBoxes::kFirstSlot + i));
        write_row(1 + i, [&](int column) {
          return DetectionValue(detect, frame, head.ReaderOf(kept.Anchor(detect)), kept, column);
        });
      }
    });
    for (int i = count; i < detect.max_detections; ++i) write_row(1 + i, [](int) { return 0; });
  }
}

}  // namespace convlane::host
