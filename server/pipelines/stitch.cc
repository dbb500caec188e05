#include "server/pipelines/stitch.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "server/request/objects.h"

namespace convlane::pipelines {
namespace {

using models::FindOutput;

// Neighbouring cells of the result that are neighbours in one tile too.
struct Run {
  size_t tile;
  int64_t first;
  int64_t cells;
};

// One axis of a tile's map: its cells span from `from` to `to` in the tile's pixels.
struct MapAxis {
  int64_t cells;
  double from;
  double to;
};

std::vector<Run> RunsOf(int side, const std::vector<int>& starts, int tile_side,
                        const MapAxis& map) {
  const double cell = (map.to - map.from) / static_cast<double>(map.cells);
  const int64_t cells = std::max<int64_t>(std::llround(side / cell), 1);
  std::vector<Run> runs;
  size_t tile = 0;
  for (int64_t i = 0; i < cells; ++i) {
    const double at = (static_cast<double>(i) + 0.5) * side / static_cast<double>(cells);
    while (tile + 1 < starts.size() && 2 * at > starts[tile] + tile_side + starts[tile + 1]) ++tile;
    const int64_t source = std::clamp<int64_t>(
        static_cast<int64_t>(std::floor((at - starts[tile] - map.from) / cell)), 0, map.cells - 1);
    if (runs.empty() || runs.back().tile != tile ||
        runs.back().first + runs.back().cells != source) {
      runs.push_back({tile, source, 0});
    }
    ++runs.back().cells;
  }
  return runs;
}

int64_t CellsOf(const std::vector<Run>& runs) {
  int64_t cells = 0;
  for (const Run& run : runs) cells += run.cells;
  return cells;
}

}  // namespace

absl::StatusOr<Outputs> Stitch(std::string_view task, const Cut& picture, const TileGrid& grid,
                               std::span<Outputs> tiles, const models::Reserve& reserve) {
  UnifyMapTypes(task, tiles);
  const std::string_view name = MapNameOf(task);
  Outputs stitched = tiles.front();
  models::WireTensor& map = *FindOutput(stitched, name);
  std::vector<float> covered = {0, 0, static_cast<float>(grid.tile.width),
                                static_cast<float>(grid.tile.height)};
  if (models::WireTensor* region = FindOutput(stitched, "region")) {
    covered = models::ValuesOf<float>(*region);
    models::SetValues<float>(
        *region, {0, 0, static_cast<float>(picture.width), static_cast<float>(picture.height)});
  }
  const int64_t tile_columns = map.shape[2];
  const int64_t cell_bytes = std::ssize(map.data) / (map.shape[1] * tile_columns);
  const std::vector<Run> across =
      RunsOf(picture.width, grid.lefts, grid.tile.width, {tile_columns, covered[0], covered[2]});
  const std::vector<Run> down =
      RunsOf(picture.height, grid.tops, grid.tile.height, {map.shape[1], covered[1], covered[3]});
  map.shape[1] = CellsOf(down);
  map.shape[2] = CellsOf(across);
  const int64_t bytes = map.shape[1] * map.shape[2] * cell_bytes;
  RETURN_IF_ERROR(reserve(bytes));

  std::vector<std::string_view> sources;
  for (Outputs& tile : tiles) sources.push_back(FindOutput(tile, name)->data.Flatten());
  std::string whole;
  whole.reserve(bytes);
  for (const Run& rows : down) {
    for (int64_t row = rows.first; row < rows.first + rows.cells; ++row) {
      for (const Run& columns : across) {
        whole += sources[rows.tile * grid.lefts.size() + columns.tile].substr(
            (row * tile_columns + columns.first) * cell_bytes, columns.cells * cell_bytes);
      }
    }
  }
  map.data = std::move(whole);
  return stitched;
}

}  // namespace convlane::pipelines
