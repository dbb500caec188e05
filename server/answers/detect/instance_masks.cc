#include "server/answers/detect/instance_masks.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "kernels/ops/vision/detect.h"
#include "media/mask/run_length.h"
#include "server/onnx/builder.h"

namespace convlane::models {
namespace {

// One side of a mask.
struct MaskAxis {
  // A pixel's value lies `weight` of the way from a cell of the prototypes to the next.
  struct Tap {
    int cell;  // Counted from first_cell.
    float weight;
  };

  int size = 0;
  float region_begin = 0;
  float region_end = 0;
  int first_pixel = 0;    // Of those within the box.
  std::vector<Tap> taps;  // For each of them.
  int first_cell = 0;
  int last_cell = 0;  // It stands for any later one.

  int cells() const { return taps.back().cell + 2; }
  int CellAt(int index) const { return std::min(first_cell + index, last_cell); }
};

struct Side {
  AxisPlacement placement;
  int frame_pixels;
  int input_pixels;
  int cells;
};

// For a box that reaches from `low` to `high` in the frame.
MaskAxis AxisOf(const Side& side, float low, float high, bool frame_size) {
  const AxisPlacement& placed = side.placement;
  const auto in_frame = [&](int place) {
    return (static_cast<float>(place) - placed.origin) * placed.to_frame;
  };
  // A crop shows the network less than the frame.
  const float shown_begin = in_frame(placed.begin);
  const float shown_end = in_frame(placed.end);
  MaskAxis axis{.size = frame_size ? side.frame_pixels : placed.end - placed.begin,
                .region_begin = frame_size ? 0 : shown_begin,
                .region_end = frame_size ? static_cast<float>(side.frame_pixels) : shown_end};
  const double pixel_size = frame_size ? 1 : placed.to_frame;
  const auto pixel_from = [&](float place) {
    // A box that was clipped to the frame lies on a pixel's edge, but for rounding.
    constexpr double kRounding = 1e-3;
    const double shown = std::clamp(place, shown_begin, shown_end);
    const double pixel = std::ceil((shown - axis.region_begin) / pixel_size - kRounding);
    return static_cast<int>(std::clamp<double>(pixel, 0, axis.size));
  };
  axis.first_pixel = pixel_from(low);
  const int end = pixel_from(high);

  const double to_cells = static_cast<double>(side.cells) / side.input_pixels;
  // At the frame's size, Ultralytics cuts the padding away before it interpolates.
  const int first_cell = frame_size ? static_cast<int>(placed.begin * to_cells) : 0;
  axis.last_cell = side.cells - 1;
  if (frame_size) axis.last_cell -= static_cast<int>((side.input_pixels - placed.end) * to_cells);
  for (int pixel = axis.first_pixel; pixel < end; ++pixel) {
    const double centre = axis.region_begin + (pixel + 0.5) * pixel_size;
    const double place = std::clamp<double>(
        (centre / placed.to_frame + placed.origin) * to_cells - 0.5, first_cell, axis.last_cell);
    const auto cell = static_cast<int>(place);
    if (axis.taps.empty()) axis.first_cell = cell;
    axis.taps.push_back({cell - axis.first_cell, static_cast<float>(place - cell)});
  }
  return axis;
}

// The separate sums let the compiler use vectors.
float Dot(std::span<const float> weights, const float* values) {
  constexpr size_t kLanes = 8;
  std::array<float, kLanes> sums = {};
  size_t i = 0;
  for (; i + kLanes <= weights.size(); i += kLanes) {
    for (size_t lane = 0; lane < kLanes; ++lane) sums[lane] += weights[i + lane] * values[i + lane];
  }
  for (; i < weights.size(); ++i) sums[0] += weights[i] * values[i];
  return std::reduce(sums.begin(), sums.end());
}

// The cells that the axes reach, column by column. `prototypes` is [H, columns, weights].
std::vector<float> Logits(const MaskAxis& x, const MaskAxis& y, std::span<const float> weights,
                          const float* prototypes, int64_t columns) {
  const int64_t rows = y.cells();
  std::vector<float> logits(x.cells() * rows);
  for (int row = 0; row < rows; ++row) {
    for (int column = 0; column < x.cells(); ++column) {
      const int64_t cell = y.CellAt(row) * columns + x.CellAt(column);
      logits[column * rows + row] = Dot(weights, prototypes + cell * std::ssize(weights));
    }
  }
  return logits;
}

// The counts of where the interpolated logits are positive; empty if they nowhere are.
std::string Counts(const MaskAxis& x, const MaskAxis& y, std::span<const float> logits) {
  // The taps of cell c are those from first_taps[c] to before first_taps[c + 1].
  const int rows = y.cells();
  std::vector<int> first_taps(rows);
  for (const MaskAxis::Tap& tap : y.taps) ++first_taps[tap.cell + 1];
  std::partial_sum(first_taps.begin(), first_taps.end(), first_taps.begin());

  mask::Encoder encoder;
  int64_t coded = 0;
  bool is_set = false;
  bool any_set = false;
  const auto from = [&](int64_t pixel, bool value) {
    if (value == is_set) return;
    encoder.Append(is_set, pixel - std::exchange(coded, pixel));
    is_set = value;
    any_set = true;
  };
  std::vector<float> column(rows);
  int64_t top = int64_t{x.first_pixel} * y.size + y.first_pixel;
  for (const MaskAxis::Tap& across : x.taps) {
    const float* left = &logits[int64_t{across.cell} * rows];
    for (int row = 0; row < rows; ++row) {
      column[row] = left[row] + (left[rows + row] - left[row]) * across.weight;
    }
    for (int row = 0; row + 1 < rows; ++row) {
      const float above = column[row];
      const float below = column[row + 1];
      if ((above > 0) == is_set && (below > 0) == is_set) continue;
      for (int tap = first_taps[row]; tap < first_taps[row + 1]; ++tap) {
        from(top + tap, above + (below - above) * y.taps[tap].weight > 0);
      }
    }
    from(top + std::ssize(y.taps), false);
    top += y.size;
  }
  if (!any_set) return "";
  encoder.Append(false, int64_t{x.size} * y.size - coded);
  return encoder.Counts();
}

}  // namespace

absl::Status AddMaskOutputs(graph::Graph& graph, graph::Value head, graph::Value detections,
                            graph::Value prototypes) {
  onnx::Builder builder(graph);
  const int64_t count = builder.dim(prototypes, 1);
  const int64_t objects = builder.dim(detections, 1) - 1;
  const onnx::Result anchors = builder.Convert(
      builder.Slice(builder.Slice(detections, 1, 1, objects), 2, Detect::kAnchor, 1),
      DType::kInt32);
  ASSIGN_OR_RETURN(
      const graph::Value weights,
      builder.Apply(Gather{.axis = 1},
                    {builder.Slice(head, 2, builder.dim(head, 2) - count, count),
                     builder.Broadcast(anchors, {builder.dim(head, 0), objects, count})}));
  ASSIGN_OR_RETURN(const graph::Value cells,
                   builder.Transpose(builder.Convert(prototypes, DType::kFloat32), {0, 2, 3, 1}));
  graph.AddOutput("mask weights", weights);
  graph.AddOutput("mask prototypes", cells);
  return absl::OkStatus();
}

absl::Status MakeMasks(const Seen& seen, int64_t frame, std::span<const Tensor> results,
                       bool frame_size, int64_t& bytes_left, DetectedObjects& objects) {
  const Dims& shape = results[1].shape();  // [N, H, W, prototypes]
  const float* prototypes = PartOf<float>(results[1], frame).data();
  const FrameRow& row = seen.frames[frame];
  const Side across = {row.placement.x, row.format.width, seen.input_width,
                       static_cast<int>(shape[2])};
  const Side down = {row.placement.y, row.format.height, seen.input_height,
                     static_cast<int>(shape[1])};
  int64_t index = 0;
  for (DetectedObject& object : objects.list) {
    const auto weights = PartOf<float>(results[0], frame).subspan(index++ * shape[3], shape[3]);
    const MaskAxis x = AxisOf(across, object.box[0], object.box[2], frame_size);
    const MaskAxis y = AxisOf(down, object.box[1], object.box[3], frame_size);
    if (x.taps.empty() || y.taps.empty()) continue;
    const std::vector<float> logits = Logits(x, y, weights, prototypes, shape[2]);
    if (!std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); })) {
      return NonFinite(frame);
    }
    object.mask = {.counts = Counts(x, y, logits),
                   .size = {y.size, x.size},
                   .region = {x.region_begin, y.region_begin, x.region_end, y.region_end}};
    bytes_left -= std::ssize(object.mask.counts);
    if (bytes_left < 0) {
      return absl::ResourceExhaustedError(
          "the masks are too large for one reply; raise score_threshold, or leave out frame_size");
    }
  }
  std::erase_if(objects.list, [](const DetectedObject& each) { return each.mask.counts.empty(); });
  return absl::OkStatus();
}

}  // namespace convlane::models
