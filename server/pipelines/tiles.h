// Covers a large picture with overlapping tiles, laid out as SAHI lays them.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/settings.pb.h"
#include "server/models/cut_pass.h"
#include "server/request/parameters.h"

namespace convlane::pipelines {

inline constexpr int kMaxTiles = 1024;  // For one model in one request.

// Where a picture's tiles begin.
struct TileGrid {
  std::vector<int> lefts;
  std::vector<int> tops;
  ImageSize tile;  // No larger than the picture.
};

class Tiling {
 public:
  // From the settings and, over those, the parameters `tile` and `overlap`. Nothing for no tiles.
  static absl::StatusOr<std::optional<Tiling>> Read(const models::FrameEntry& entry,
                                                    const settings::Model& values,
                                                    models::ParameterReader& parameters);

  TileGrid GridOf(const Cut& picture) const;
  int64_t CutsFor(const Cut& picture) const;
  // Appends the picture's tiles row by row and, for a detector with several, the whole picture.
  // Refuses to let `cuts` grow past kMaxTiles.
  absl::Status AppendCuts(const models::FrameCut& picture,
                          std::vector<models::FrameCut>& cuts) const;

 private:
  Tiling() = default;

  ImageSize size_;
  double overlap_ = 0;
  bool finds_objects_ = false;
  bool keeps_scale_ = false;  // A tile that the picture cannot fill is padded, and not enlarged.
};

}  // namespace convlane::pipelines
