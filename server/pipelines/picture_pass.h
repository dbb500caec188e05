// Runs one model on some pictures, whole or in tiles, and gives one answer in their frames' pixels.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "server/models/cut_pass.h"
#include "server/pipelines/outputs.h"
#include "server/pipelines/pipeline.h"

namespace convlane::pipelines {

// Its arguments outlive it. A picture is a frame, a region or an object.
class PicturePass {
 public:
  PicturePass(const models::FrameEntry& entry, const Backend& backend, const Look& look,
              const models::Reserve& reserve, std::span<const models::FrameCut> pictures)
      : entry_(entry), backend_(backend), look_(look), reserve_(reserve), pictures_(pictures) {}

  absl::Status CutTiles();  // First.
  absl::StatusOr<device::Stage> Start() { return cuts_->Start(); }
  // As for a batch of frames. If `spreads_masks`, each mask covers its whole frame.
  absl::StatusOr<Outputs> TakeAnswer(bool spreads_masks);

 private:
  absl::StatusOr<Outputs> FromTiles(const Cut& picture, std::span<Outputs> tiles) const;

  const models::FrameEntry& entry_;
  const Backend& backend_;
  const Look& look_;
  const models::Reserve& reserve_;
  std::span<const models::FrameCut> pictures_;
  std::vector<size_t> tile_counts_;  // By picture.
  std::optional<models::CutPass> cuts_;
};

}  // namespace convlane::pipelines
