#include "server/pipelines/picture_pass.h"

#include <cstdint>
#include <utility>

#include "absl/status/status_macros.h"
#include "server/answers/text/reading_order.h"
#include "server/pipelines/masks.h"
#include "server/pipelines/merge.h"
#include "server/pipelines/stitch.h"
#include "server/request/objects.h"

namespace convlane::pipelines {
namespace {

void FinishLines(Outputs& lines) {
  MergeLines(lines);
  const std::vector<float> corners = models::ValuesOf<float>(*models::FindOutput(lines, "corners"));
  std::vector<models::MapPoint> starts;
  for (size_t at = 0; at < corners.size(); at += 8)
    starts.push_back({corners[at], corners[at + 1]});
  models::KeepObjects(lines, models::ReadingOrder(starts));
}

}  // namespace

absl::Status PicturePass::CutTiles() {
  std::vector<models::FrameCut> cuts;
  for (const models::FrameCut& picture : pictures_) {
    const size_t before = cuts.size();
    if (look_.tiling) {
      RETURN_IF_ERROR(look_.tiling->AppendCuts(picture, cuts));
    } else {
      cuts.push_back(picture);
    }
    tile_counts_.push_back(cuts.size() - before);
  }
  cuts_.emplace(entry_, backend_, look_.question, reserve_, std::move(cuts));
  return absl::OkStatus();
}

absl::StatusOr<Outputs> PicturePass::TakeAnswer(bool spreads_masks) {
  std::vector<Outputs> tiles = cuts_->TakeAnswers();
  std::span<Outputs> rest = tiles;
  std::vector<Outputs> answers(pictures_.size());
  for (size_t i = 0; i < pictures_.size(); ++i) {
    const models::FrameCut& picture = pictures_[i];
    ASSIGN_OR_RETURN(answers[i], FromTiles(picture.cut, rest.first(tile_counts_[i])));
    rest = rest.subspan(tile_counts_[i]);
    MoveToFrame(entry_.task(), picture.cut, answers[i]);
    if (spreads_masks && FindsObjects(entry_.task())) {
      RETURN_IF_ERROR(SpreadMasks(picture.frame->format, reserve_, answers[i]));
    }
  }
  return Join(entry_.task(), entry_.signature().outputs, answers, reserve_);
}

absl::StatusOr<Outputs> PicturePass::FromTiles(const Cut& picture, std::span<Outputs> tiles) const {
  if (tiles.size() == 1) return std::move(tiles.front());
  const std::string_view task = entry_.task();
  const TileGrid grid = look_.tiling->GridOf(picture);
  if (!FindsObjects(task)) return Stitch(task, picture, grid, tiles, reserve_);

  for (size_t i = 0; const int top : grid.tops) {
    for (const int left : grid.lefts) MoveToFrame(task, Cut().Part(left, top, 0, 0), tiles[i++]);
  }
  ASSIGN_OR_RETURN(Outputs found, Join(task, entry_.signature().outputs, tiles, reserve_));
  if (task == "detect_text") {
    FinishLines(found);
  } else {
    MergeObjects(look_.score_threshold, found);
  }
  return found;
}

}  // namespace convlane::pipelines
