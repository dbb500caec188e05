// Makes one map or image of a picture from those of its tiles.
#pragma once

#include <span>
#include <string_view>

#include "absl/status/statusor.h"
#include "server/pipelines/outputs.h"
#include "server/pipelines/tiles.h"

namespace convlane::pipelines {

// Each pixel comes from the tile whose middle is nearest, since a network knows least at its
// input's edges. The result has the tiles' resolution. `tiles` lie row by row, each in its own
// pixels.
absl::StatusOr<Outputs> Stitch(std::string_view task, const Cut& picture, const TileGrid& grid,
                               std::span<Outputs> tiles, const models::Reserve& reserve);

}  // namespace convlane::pipelines
