// Puts objects' masks, each on a grid of its own, on one grid.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "kernels/ops/vision/frame_row.h"
#include "server/pipelines/outputs.h"
#include "server/pipelines/regions.h"

namespace convlane::pipelines {

struct MaskGrid {
  int rows = 0;
  int columns = 0;
  Rectangle region = {};
};

struct Mask {
  MaskGrid grid;
  std::string counts;
};

// Those of a detector's answer, which has none unless its network makes them.
std::vector<Mask> ReadMasks(const Outputs& answer);
void WriteMasks(std::span<const Mask> masks, Outputs& answer);

// What any of them covers, on `grid` or on the least that holds them all at the finest resolution.
Mask UnionOn(const MaskGrid& grid, std::span<const Mask> masks);
Mask Union(std::span<const Mask> masks);

// Puts each mask of the answer on the frame's own pixels.
absl::Status SpreadMasks(const FrameFormat& frame, const models::Reserve& reserve, Outputs& answer);

}  // namespace convlane::pipelines
