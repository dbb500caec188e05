#include "server/pipelines/tiles.h"

#include <algorithm>

#include "absl/status/status_macros.h"
#include "server/pipelines/outputs.h"
#include "text/quoted.h"

namespace convlane::pipelines {
namespace {

constexpr int kSmallestTile = 16;
constexpr double kMostOverlap = 0.9;

// The last tile is moved back to end at the edge.
std::vector<int> Starts(int side, int tile, double overlap) {
  const int step = tile - static_cast<int>(overlap * tile);
  std::vector<int> starts;
  for (int start = 0; start + tile < side; start += step) starts.push_back(start);
  starts.push_back(std::max(side - tile, 0));
  return starts;
}

}  // namespace

absl::StatusOr<std::optional<Tiling>> Tiling::Read(const models::FrameEntry& entry,
                                                   const settings::Model& values,
                                                   models::ParameterReader& parameters) {
  const settings::Tiles& spec = values.tiles();
  const ImageSize input = entry.fitting().target();
  const int longer = std::max(input.width, input.height);
  if (values.has_tiles() && !spec.has_size() && !entry.fitting().resizes()) {
    return Invalid("the network takes any size, so tiles needs a size");
  }
  if (spec.has_size()) {
    RETURN_IF_ERROR(CheckRange("a tile's size", spec.size(), kSmallestTile, FrameFormat::kMaxSide));
  }
  const int usual = spec.has_size() ? spec.size() : values.has_tiles() ? longer : 0;
  ASSIGN_OR_RETURN(const int size, parameters.Integer("tile", 0, FrameFormat::kMaxSide, usual));
  if (size == 0) return std::nullopt;

  Tiling tiling;
  ASSIGN_OR_RETURN(tiling.overlap_, parameters.Number("overlap", 0, kMostOverlap, spec.overlap()));
  RETURN_IF_ERROR(CheckRange("a tile's size", size, kSmallestTile, FrameFormat::kMaxSide));
  RETURN_IF_ERROR(CheckRange("the tiles' overlap", tiling.overlap_, 0, kMostOverlap));
  tiling.size_ = {size, size};
  tiling.finds_objects_ = FindsObjects(entry.task());
  if (tiling.finds_objects_) return tiling;

  if (MapNameOf(entry.task()).empty()) {
    return Invalid("tiles are for models that find objects or give a value for each pixel, and ",
                   "this one's task is ", entry.task(), "; regions gives an answer for each part");
  }
  const settings::Frames::Fit fit = values.frames().fit();
  if (fit == settings::Frames::CENTRE_CROP || fit == settings::Frames::STRETCH_AND_CROP) {
    return Invalid("this model's fit crops each frame, so its tiles would leave gaps");
  }
  if (entry.fitting().resizes()) {
    // In the network's proportions, so that the result has the picture's.
    tiling.size_ = {std::max(size * input.width / longer, 1),
                    std::max(size * input.height / longer, 1)};
    tiling.keeps_scale_ = true;
  }
  return tiling;
}

TileGrid Tiling::GridOf(const Cut& picture) const {
  return {Starts(picture.width, size_.width, overlap_),
          Starts(picture.height, size_.height, overlap_),
          {std::min(size_.width, picture.width), std::min(size_.height, picture.height)}};
}

int64_t Tiling::CutsFor(const Cut& picture) const {
  const TileGrid grid = GridOf(picture);
  const int64_t tiles = std::ssize(grid.lefts) * std::ssize(grid.tops);
  return finds_objects_ && tiles > 1 ? tiles + 1 : tiles;
}

absl::Status Tiling::AppendCuts(const models::FrameCut& picture,
                                std::vector<models::FrameCut>& cuts) const {
  const int64_t all = std::ssize(cuts) + CutsFor(picture.cut);
  if (all > kMaxTiles) {
    return Invalid("tiles of ", size_.width, " make ", all,
                   " or more for this request; the limit is ", kMaxTiles,
                   ", so use larger tiles or less overlap");
  }
  const TileGrid grid = GridOf(picture.cut);
  for (const int top : grid.tops) {
    for (const int left : grid.lefts) {
      cuts.push_back({picture.frame, picture.cut.Part(left, top, grid.tile.width, grid.tile.height),
                      keeps_scale_ ? std::optional(size_) : std::nullopt});
    }
  }
  if (std::ssize(cuts) < all) cuts.push_back(picture);
  return absl::OkStatus();
}

}  // namespace convlane::pipelines
