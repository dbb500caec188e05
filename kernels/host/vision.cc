// PrepareFrame and Detect.

#include <algorithm>
#include <cstdint>
#include <functional>
#include <vector>

#include "absl/log/check.h"
#include "kernels/host/loops.h"
#include "kernels/host/parallel.h"
#include "kernels/host/resample.h"
#include "kernels/ops/vision/detect_formulas.h"
#include "kernels/ops/vision/frame_formulas.h"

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
  const bool blends_edges = op.interpolation == PrepareFrame::Interpolation::kLinearWarp;
  // The copy cannot alias the row, so it stays in registers.
  VisitSampler(frame, blends_edges,
               [&, op, blends_edges, unit = LevelUnit(frame.format)](const auto sample) {
                 for (int x = across.begin; x < across.end; ++x) {
                   const Pixel rgb = sample(columns[x], rows);
                   row[x] = Normalised(
                       op, blends_edges ? WithEdges(op, rgb, columns[x], rows, unit) : rgb, unit);
                 }
               });
}

// Writes a row of frame `n`'s result, or a column.
void StoreLine(const Array& result, int64_t n, int64_t index, bool is_column,
               std::span<Pixel> pixels) {
  const View& view = result.view;
  const int64_t offset = n * view.strides[0] + index * view.strides[is_column ? 3 : 2];
  const Tile to{view.dtype, result.data() + offset * SizeOf(view.dtype), view.strides[1],
                view.strides[is_column ? 2 : 3]};
  const Tile from{DType::kFloat32, reinterpret_cast<std::byte*>(pixels.data()), 1, 3};
  CopyTile(to, from,
           {.rows = static_cast<int>(view.shape[1]), .columns = static_cast<int>(pixels.size())});
}

void Interpolate(const PrepareFrame& op, const FrameRow& frame, const Array& result, int64_t n) {
  std::vector<Taps> columns(op.width);
  for (int x = 0; x < op.width; ++x) columns[x] = TapsAt(x, frame.placement.x, frame.format.width);
  ParallelFor(op.height, int64_t{op.height} * op.width * 12, [&](int64_t begin, int64_t end) {
    std::vector<Pixel> row(op.width);
    for (int64_t y = begin; y < end; ++y) {
      PrepareRow(op, frame, columns, static_cast<int>(y), row);
      StoreLine(result, n, y, /*is_column=*/false, row);
    }
  });
}

void Antialias(const PrepareFrame& op, const FrameRow& frame, const Array& result, int64_t n) {
  const Resampler resampler(op, frame);
  const int64_t cost = (int64_t{op.height} * op.width + frame.format.bytes()) * 12;
  ParallelFor(resampler.lines(), cost, [&](int64_t begin, int64_t end) {
    resampler.MakeLines(static_cast<int>(begin), static_cast<int>(end),
                        [&](int index, std::span<Pixel> pixels) {
                          StoreLine(result, n, index, IsTransposed(frame), pixels);
                        });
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
    bool non_finite = false;
    JudgeAnchor(op, frame, head.ReaderOf(anchor), anchor, best[anchor],
                [&](int slot, const Candidate& candidate) {
                  const auto& [rank, class_index, box] = candidate;
                  non_finite |= rank == Candidate::kNonFinite;
                  if (rank != Candidate::kRejected)
                    candidates.push_back({SortKey(rank, slot), class_index, box});
                });
    if (non_finite) return {.non_finite = true};
  }
  std::ranges::sort(candidates, std::greater(), &Ranked::key);

  Detections found{.truncated = std::ssize(candidates) > op.max_candidates};
  if (found.truncated) candidates.resize(op.max_candidates);
  for (const Ranked& candidate : candidates) {
    const auto suppresses = [&](const Ranked& kept) {
      return RivalGroup(op, kept.class_index) == RivalGroup(op, candidate.class_index) &&
             Overlaps(kept.box, candidate.box, FilterOf(frame).iou_threshold);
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
          value = DetectionValue(op, frame, head.ReaderOf(AnchorOf(op, key)), key, class_index, box,
                                 column);
        }
        result.data<float>()[n * to[0] + row * to[1] + column * to[2]] = value;
      }
    }
  }
}

}  // namespace

void Compute(const PrepareFrame& op, Arrays inputs, Arrays outputs) {
  for (int64_t n = 0; n < outputs[0].view.shape[0]; ++n) {
    const FrameRow& frame = RowOf(inputs[0], n);
    if (op.antialiases() && frame.data != nullptr) {
      Antialias(op, frame, outputs[0], n);
    } else {
      Interpolate(op, frame, outputs[0], n);
    }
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
