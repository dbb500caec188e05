#include "server/streams/trackers.h"

#include <algorithm>
#include <vector>

#include "absl/status/status_macros.h"
#include "server/request/objects.h"
#include "server/request/parameters.h"
#include "server/request/tracking.h"
#include "server/streams/tracker.h"

namespace convlane::streams {
namespace {

using models::FindOutput;
using models::SetValues;
using models::ValuesOf;
using models::WireTensor;

// A half-hidden object still scores more than this.
constexpr double kWeakScore = 0.1;

// A list that was cut among its weak objects has all that the client asked for.
void CorrectTruncated(std::vector<WireTensor>& answer, std::span<const Detection> detections,
                      bool tracker_is_full) {
  WireTensor& output = *FindOutput(answer, "truncated");
  std::vector<uint8_t> truncated = ValuesOf<uint8_t>(output);
  for (const Detection& detection : detections) truncated[detection.region] &= detection.is_strong;
  if (tracker_is_full) std::ranges::fill(truncated, 1);
  SetValues(output, truncated);
}

}  // namespace

struct Trackers::Admitted {
  Admitted(core::Admission& admission, std::shared_ptr<core::Admission::Account> account)
      : ticket(admission, std::move(account)) {}

  core::Admission::Ticket ticket;
  Tracker tracker;
  int64_t frame_number = -1;  // Of its latest update.
};

class Trackers::FrameTracking : public models::Tracking {
 public:
  FrameTracking(std::shared_ptr<Admitted> state, int64_t frame_number, float threshold)
      : state_(std::move(state)), frame_number_(frame_number), threshold_(threshold) {}

  float score_threshold() const override { return threshold_; }

  absl::Status Update(std::vector<WireTensor>& answer) override {
    const std::vector boxes = ValuesOf<Box>(*FindOutput(answer, "boxes"));
    const std::vector scores = ValuesOf<float>(*FindOutput(answer, "scores"));
    const std::vector classes = ValuesOf<int32_t>(*FindOutput(answer, "classes"));
    const std::vector regions = models::FramesOfObjects(answer);
    std::vector<Detection> detections;
    for (size_t i = 0; i < boxes.size(); ++i) {
      detections.push_back({boxes[i], scores[i], classes[i], scores[i] > threshold_, regions[i]});
    }

    const int64_t passed = frame_number_ - std::exchange(state_->frame_number, frame_number_);
    std::vector<int> kept;
    std::vector<int64_t> ids;
    std::vector<Box> smoothed;
    for (const Tracker::Sighting& sighting : state_->tracker.Update(detections, passed)) {
      kept.push_back(sighting.detection);
      ids.push_back(sighting.track_id);
      smoothed.push_back(sighting.box);
    }

    CorrectTruncated(answer, detections, state_->tracker.is_full());
    models::KeepObjects(answer, kept);
    // A box must go on enclosing its corners.
    if (FindOutput(answer, "corners") == nullptr) SetValues(*FindOutput(answer, "boxes"), smoothed);
    answer.push_back(
        models::ToWire(std::string(models::kTrackIds), DType::kInt64, {std::ssize(ids)}, ids));
    return absl::OkStatus();
  }

  bool IsDue(std::string_view second_model, int64_t track_id, int every) override {
    return state_->tracker.IsDue(second_model, track_id, every);
  }

 private:
  const std::shared_ptr<Admitted> state_;
  const int64_t frame_number_;
  const float threshold_;  // The client's.
};

absl::Status Trackers::Attach(const models::Model& model, int64_t frame_number,
                              models::Request& request) {
  ASSIGN_OR_RETURN(const double threshold,
                   models::ParameterReader(request.parameters)
                       .Number("score_threshold", 0, 1, *model.frames()->score_threshold));
  auto found = by_model_.find(model.name());
  if (found == by_model_.end()) {
    auto state = std::make_shared<Admitted>(admission_, account_);
    RETURN_IF_ERROR(state->ticket.AdmitTracker());
    found = by_model_.emplace(model.name(), std::move(state)).first;
  }
  request.parameters["score_threshold"] = std::min(threshold, kWeakScore);
  request.tracking =
      std::make_shared<FrameTracking>(found->second, frame_number, static_cast<float>(threshold));
  return absl::OkStatus();
}

}  // namespace convlane::streams
