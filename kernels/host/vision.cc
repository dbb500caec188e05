// PrepareFrame and Detect.

#include <algorithm>
#include <cstdint>
#include <functional>
#include <vector>

#include "absl/log/check.h"
#include "kernels/host/loops.h"
#include "kernels/host/parallel.h"
#include "kernels/ops/detect_formulas.h"
#include "kernels/ops/frame_formulas.h"

namespace convlane::host {
namespace {

const FrameRow& RowOf(const Array& table, int64_t frame) {
  CHECK_EQ(table.view.strides[1], 1);
  return *reinterpret_cast<const FrameRow*>(table.data<int64_t>() + frame * table.view.strides[0]);
}

void PrepareRow(const PrepareFrame& op, const FrameRow& frame, std::span<const Taps> columns, int y,
                std::span<Pixel> row) {
  const AxisPlacement& across = frame.placement.x;
  std::ranges::fill(row, Padding(op));
  if (frame.data == nullptr) return;
  const Taps rows = TapsAt(y, frame.placement.y, frame.format.height);
  if (rows.is_padding) return;
  // The copy cannot alias the row, so it stays in registers.
  VisitSampler(frame, [&, op, unit = LevelUnit(frame.format)](const auto sample) {
    for (int x = across.begin; x < across.end; ++x) {
      row[x] = Normalised(op, sample(columns[x], rows), unit);
    }
  });
}

// One frame of a head.
template <class T>
struct Head {
  const T* data;
  int anchors;
  int64_t anchor_stride;
  int64_t channel_stride;

  auto ReaderOf(int anchor) const {
    return [values = data + anchor * anchor_stride, stride = channel_stride](int channel) {
      return static_cast<float>(values[channel * stride]);
    };
  }
};

struct Ranked {
  uint64_t key;
  int class_index;
  Box box;
};

struct Detections {
  std::vector<Ranked> list;
  bool truncated = false;
  bool non_finite = false;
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

template <class T>
Detections Find(const Detect& op, const FrameRow& frame, const Head<T>& head) {
  const std::vector<BestClass> best = BestClasses(op, head);
  std::vector<Ranked> candidates;
  for (int anchor = 0; anchor < head.anchors; ++anchor) {
    const auto [rank, class_index, box] =
        Judge(op, frame, head.ReaderOf(anchor), anchor, best[anchor]);
    if (rank == Candidate::kNonFinite) return {.non_finite = true};
    if (rank != Candidate::kRejected)
      candidates.push_back({SortKey(rank, anchor), class_index, box});
  }
  std::ranges::sort(candidates, std::greater(), &Ranked::key);

  Detections found{.truncated = std::ssize(candidates) > op.max_candidates};
  if (found.truncated) candidates.resize(op.max_candidates);
  for (const Ranked& candidate : candidates) {
    const auto suppresses = [&](const Ranked& kept) {
      return kept.class_index == candidate.class_index &&
             Overlaps(kept.box, candidate.box, frame.iou_threshold);
    };
    if (op.suppress && std::ranges::any_of(found.list, suppresses)) continue;
    if (std::ssize(found.list) == op.max_detections) {
      found.truncated = true;
      break;
    }
    found.list.push_back(candidate);
  }
  return found;
}

template <class T>
void DetectAll(const Detect& op, const Array& table, const Array& heads, const Array& result) {
  const Dims& from = heads.view.strides;
  const Dims& to = result.view.strides;
  for (int64_t n = 0; n < heads.view.shape[0]; ++n) {
    const FrameRow& frame = RowOf(table, n);
    const Head<T> head{heads.data<T>() + n * from[0], static_cast<int>(heads.view.shape[1]),
                       from[1], from[2]};
    const Detections found = Find(op, frame, head);
    const int count = static_cast<int>(found.list.size());
    for (int row = 0; row <= op.max_detections; ++row) {
      for (int column = 0; column < op.columns(); ++column) {
        float value = 0;
        if (row == 0) {
          value = SummaryValue(count, found.truncated, found.non_finite, column);
        } else if (row <= count) {
          const auto& [key, class_index, box] = found.list[row - 1];
          value = DetectionValue(op, frame, head.ReaderOf(AnchorOf(key)), key, class_index, box,
                                 column);
        }
        result.data<float>()[n * to[0] + row * to[1] + column * to[2]] = value;
      }
    }
  }
}

}  // namespace

void Compute(const PrepareFrame& op, Arrays inputs, Arrays outputs) {
  const View& view = outputs[0].view;
  std::vector<Taps> columns(op.width);
  for (int64_t n = 0; n < view.shape[0]; ++n) {
    const FrameRow& frame = RowOf(inputs[0], n);
    for (int x = 0; x < op.width; ++x)
      columns[x] = TapsAt(x, frame.placement.x, frame.format.width);
    const auto prepare = [&](int64_t begin, int64_t end) {
      std::vector<Pixel> row(op.width);
      const Tile from{DType::kFloat32, reinterpret_cast<std::byte*>(row.data()), 1, 3};
      for (int64_t y = begin; y < end; ++y) {
        PrepareRow(op, frame, columns, static_cast<int>(y), row);
        const int64_t offset = n * view.strides[0] + y * view.strides[2];
        const Tile to{view.dtype, outputs[0].data() + offset * SizeOf(view.dtype), view.strides[1],
                      view.strides[3]};
        CopyTile(to, from, {.rows = op.channels(), .columns = op.width});
      }
    };
    ParallelFor(op.height, int64_t{op.height} * op.width * 12, prepare);
  }
}

void Compute(const Detect& op, Arrays inputs, Arrays outputs) {
  if (inputs[1].view.dtype == DType::kFloat16) {
    DetectAll<Half>(op, inputs[0], inputs[1], outputs[0]);
  } else {
    DetectAll<float>(op, inputs[0], inputs[1], outputs[0]);
  }
}

}  // namespace convlane::host
