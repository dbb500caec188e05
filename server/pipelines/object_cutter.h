// What one `then` of a detector's settings takes: which objects, and how each is cut from the
// frame.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/ops/vision/frame_cut.h"
#include "proto/settings.pb.h"
#include "server/models/frame_entry.h"
#include "server/pipelines/outputs.h"
#include "server/pipelines/regions.h"

namespace convlane::pipelines {

// A detector's answer, read once for all its objects.
struct Objects {
  explicit Objects(const Outputs& answer);

  std::vector<int> pictures;  // In which each was found.
  std::vector<int32_t> classes;
  std::vector<Rectangle> boxes;
  std::vector<float> corners;
  std::vector<float> keypoints;
  int64_t keypoint_values = 0;
  std::vector<int64_t> track_ids;  // Empty unless they are tracked.
};

class ObjectCutter {
 public:
  static constexpr int kMaxObjects = 1024;

  // Refuses settings that the two models contradict.
  static absl::StatusOr<ObjectCutter> Make(const settings::Then& spec,
                                           const models::FrameEntry& detector,
                                           const models::FrameEntry& second);

  const settings::Then& spec() const { return spec_; }
  bool Wants(const Objects& objects, int index) const;
  Cut CutOf(const Objects& objects, int index, const FrameFormat& frame) const;

 private:
  explicit ObjectCutter(settings::Then spec) : spec_(std::move(spec)) {}

  absl::Status ReadClasses(const models::FrameEntry& detector);
  absl::Status ReadAlignment(const models::FrameEntry& detector, const models::FrameEntry& second);

  Cut ByWidenedBox(const Rectangle& box) const;
  Cut ByCorners(const float* corners) const;
  Cut ByKeypoints(const float* keypoints, int64_t values) const;

  settings::Then spec_;               // Its alignment is never AUTO.
  std::vector<uint64_t> class_bits_;  // Empty for all.
  std::vector<FramePoint> targets_;   // Where keypoints belong in a cut of `aligned_`.
  ImageSize aligned_;                 // Zero if each cut has a size of its own.
  bool lays_lines_flat_ = false;
};

}  // namespace convlane::pipelines
