#include "server/pipelines/masks.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <utility>

#include "absl/log/check.h"
#include "absl/status/status_macros.h"
#include "media/mask/run_length.h"
#include "server/request/objects.h"

namespace convlane::pipelines {
namespace {

using models::FindOutput;
using Span = std::pair<int64_t, int64_t>;  // From the first pixel to before the second.

int CellsAlong(const MaskGrid& grid, int axis) { return axis == 0 ? grid.columns : grid.rows; }

double CellSize(const MaskGrid& grid, int axis) {
  return double{grid.region[axis + 2] - grid.region[axis]} / CellsAlong(grid, axis);
}

// For each edge between the cells of `from`, the first cell of `to` whose middle lies beyond it.
std::vector<int64_t> EdgesOn(const MaskGrid& to, const MaskGrid& from, int axis) {
  std::vector<int64_t> edges;
  for (int edge = 0; edge <= CellsAlong(from, axis); ++edge) {
    const double at = from.region[axis] - to.region[axis] + edge * CellSize(from, axis);
    edges.push_back(static_cast<int64_t>(
        std::clamp<double>(std::ceil(at / CellSize(to, axis) - 0.5), 0, CellsAlong(to, axis))));
  }
  return edges;
}

// It works on runs, so a small object in a large frame costs little.
void AppendSpans(const MaskGrid& grid, const Mask& mask, std::vector<Span>& spans) {
  const int64_t rows = mask.grid.rows;
  if (rows == 0 || mask.grid.columns == 0) return;
  const std::vector<int64_t> xs = EdgesOn(grid, mask.grid, 0);
  const std::vector<int64_t> ys = EdgesOn(grid, mask.grid, 1);
  const absl::StatusOr<std::vector<int64_t>> runs =
      mask::DecodeRuns(mask.counts, mask.grid.rows, mask.grid.columns);
  CHECK_OK(runs);
  int64_t at = 0;
  for (size_t i = 0; i < runs->size(); ++i) {
    const int64_t end = at + (*runs)[i];
    for (int64_t column = at / rows; i % 2 == 1 && column * rows < end; ++column) {
      const int64_t top = ys[std::max<int64_t>(at - column * rows, 0)];
      const int64_t bottom = ys[std::min(end - column * rows, rows)];
      for (int64_t x = xs[column]; x < xs[column + 1] && top < bottom; ++x) {
        spans.emplace_back(x * grid.rows + top, x * grid.rows + bottom);
      }
    }
    at = end;
  }
}

}  // namespace

std::vector<Mask> ReadMasks(const Outputs& answer) {
  std::vector<Mask> masks;
  const models::WireTensor* counts = FindOutput(answer, "masks");
  if (counts == nullptr) return masks;
  const auto sizes = models::ValuesOf<std::array<int32_t, 2>>(*FindOutput(answer, "mask_sizes"));
  const auto regions = models::ValuesOf<Rectangle>(*FindOutput(answer, "mask_regions"));
  const absl::StatusOr<std::vector<absl::Cord>> texts = SplitBytes(*counts, counts->shape[0]);
  CHECK_OK(texts);
  for (size_t i = 0; i < regions.size(); ++i) {
    masks.push_back({{sizes[i][0], sizes[i][1], regions[i]}, std::string((*texts)[i])});
  }
  return masks;
}

void WriteMasks(std::span<const Mask> masks, Outputs& answer) {
  if (masks.empty()) return;
  std::vector<std::string> counts;
  std::vector<std::array<int32_t, 2>> sizes;
  std::vector<Rectangle> regions;
  for (const Mask& mask : masks) {
    counts.push_back(mask.counts);
    sizes.push_back({mask.grid.rows, mask.grid.columns});
    regions.push_back(mask.grid.region);
  }
  *FindOutput(answer, "masks") = models::ToWire("masks", {std::ssize(counts)}, counts);
  models::SetValues(*FindOutput(answer, "mask_sizes"), sizes);
  models::SetValues(*FindOutput(answer, "mask_regions"), regions);
}

Mask UnionOn(const MaskGrid& grid, std::span<const Mask> masks) {
  std::vector<Span> spans;
  for (const Mask& mask : masks) AppendSpans(grid, mask, spans);
  std::ranges::sort(spans);
  mask::Encoder encoder;
  int64_t at = 0;
  for (const auto [begin, end] : spans) {
    if (end <= at) continue;
    encoder.Append(false, std::max(begin, at) - at);
    encoder.Append(true, end - std::max(begin, at));
    at = end;
  }
  encoder.Append(false, int64_t{grid.rows} * grid.columns - at);
  return {grid, encoder.Counts()};
}

Mask Union(std::span<const Mask> masks) {
  if (masks.size() == 1) return masks.front();
  MaskGrid grid = masks.front().grid;
  for (const Mask& mask : masks) grid.region = Around(grid.region, mask.grid.region);
  const auto cells = [&](int axis) {
    const double side = grid.region[axis + 2] - grid.region[axis];
    double most = 1;
    for (const Mask& mask : masks) most = std::fmax(most, side / CellSize(mask.grid, axis));
    // Small tiles have cells that are finer than the frame's pixels.
    return static_cast<int>(
        std::lround(std::clamp<double>(std::fmin(most, side), 1, mask::kMaxSide)));
  };
  grid.columns = cells(0);
  grid.rows = cells(1);
  return UnionOn(grid, masks);
}

absl::Status SpreadMasks(const FrameFormat& frame, const models::Reserve& reserve,
                         Outputs& answer) {
  const MaskGrid grid{frame.height,
                      frame.width,
                      {0, 0, static_cast<float>(frame.width), static_cast<float>(frame.height)}};
  std::vector<Mask> masks = ReadMasks(answer);
  for (Mask& mask : masks) {
    mask = UnionOn(grid, {&mask, 1});
    RETURN_IF_ERROR(reserve(std::ssize(mask.counts)));
  }
  WriteMasks(masks, answer);
  return absl::OkStatus();
}

}  // namespace convlane::pipelines
