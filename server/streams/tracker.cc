#include "server/streams/tracker.h"

#include <algorithm>
#include <functional>

#include "server/streams/assignment.h"

namespace convlane::streams {
namespace {

// Overlap is weighed by the score. Below this, an object would hardly ever be confirmed.
constexpr float kLeastTrust = 0.5F;
// Detectors waver between car and truck, but a rider is not the bicycle.
constexpr float kLeastIouAcrossClasses = 0.7F;
constexpr double kWeightAcrossClasses = 0.5;
// For each track. It bounds the work in a heap of boxes.
constexpr size_t kMaxOffers = 16;
constexpr float kGrowthWorthALook = 1.2F;

Box Intersection(const Box& a, const Box& b) {
  return {std::max(a.x1, b.x1), std::max(a.y1, b.y1), std::min(a.x2, b.x2), std::min(a.y2, b.y2)};
}

Box Hull(const Box& a, const Box& b) {
  return {std::min(a.x1, b.x1), std::min(a.y1, b.y1), std::max(a.x2, b.x2), std::max(a.y2, b.y2)};
}

bool IsEmpty(const Box& box) { return box.x2 <= box.x1 || box.y2 <= box.y1; }

float Iou(const Box& a, const Box& b) {
  const Box both = Intersection(a, b);
  return IsEmpty(both) ? 0 : both.area() / (a.area() + b.area() - both.area());
}

}  // namespace

struct Tracker::Round {
  bool (*takes)(const Track& track);
  bool of_strong;
  float least_likeness;
};

std::vector<Tracker::Sighting> Tracker::Update(std::span<const Detection> detections,
                                               int64_t frames_passed) {
  static constexpr Round kRounds[] = {
      {[](const Track& track) { return track.id != 0; }, true, 0.2F},
      {[](const Track& track) { return track.id != 0 && track.frames_unseen == 0; }, false, 0.5F},
      {[](const Track& track) { return track.id == 0; }, true, 0.3F}};

  ++updates_;
  frames_passed = std::min<int64_t>(frames_passed, kGraceFrames);
  for (Track& track : tracks_) {
    for (int frame = 0; frame < frames_passed; ++frame) track.motion.Predict();
    track.detection = kUnassigned;
  }
  std::vector<bool> taken(detections.size());
  for (const Round& round : kRounds) Match(round, detections, taken);

  for (Track& track : tracks_) {
    track.frames_unseen = track.detection == kUnassigned ? track.frames_unseen + frames_passed : 0;
    if (track.detection == kUnassigned) continue;
    const Detection& seen = detections[track.detection];
    track.motion.Correct(seen.box);
    track.extent = Hull(track.extent, seen.box);
    if (seen.is_strong) track.class_index = seen.class_index;
    if (track.id == 0) track.id = ++last_id_;
  }
  std::erase_if(tracks_, [](const Track& track) {
    return track.frames_unseen > (track.id == 0 ? 0 : kGraceFrames);
  });
  StartTracks(detections, taken);

  // The filter would carry a box past its region's edge, to which the detector clips.
  std::map<int, Box> regions;
  for (const Track& track : tracks_) {
    Box& region = regions.try_emplace(track.region, track.extent).first->second;
    region = Hull(region, track.extent);
  }
  std::vector<Sighting> sightings;
  for (const Track& track : tracks_) {
    if (track.id == 0 || track.frames_unseen > 0) continue;
    const Detection& seen = detections[track.detection];
    if (!seen.is_strong) continue;
    const Box smooth = Intersection(track.motion.box(), regions[track.region]);
    sightings.push_back({track.detection, track.id, IsEmpty(smooth) ? seen.box : smooth});
  }
  std::ranges::sort(sightings, {}, &Sighting::detection);
  return sightings;
}

void Tracker::Match(const Round& round, std::span<const Detection> detections,
                    std::vector<bool>& taken) {
  std::vector<int> open;
  for (int i = 0; i < std::ssize(detections); ++i) {
    if (!taken[i] && detections[i].is_strong == round.of_strong) open.push_back(i);
  }
  std::vector<Track*> seekers;
  std::vector<std::vector<Offer>> offers;
  for (Track& track : tracks_) {
    if (track.detection != kUnassigned || !round.takes(track)) continue;
    const Box expected = track.motion.box();
    std::vector<Offer> own;
    for (const int i : open) {
      const Detection& detection = detections[i];
      if (detection.region != track.region) continue;
      const bool same_class = detection.class_index == track.class_index;
      const float iou = Iou(expected, detection.box);
      const float likeness = iou * (round.of_strong ? std::max(detection.score, kLeastTrust) : 1);
      if (likeness > round.least_likeness && (same_class || iou > kLeastIouAcrossClasses)) {
        own.push_back(
            {i, (likeness - round.least_likeness) * (same_class ? 1 : kWeightAcrossClasses)});
      }
    }
    const auto end = own.begin() + std::min(own.size(), kMaxOffers);
    std::ranges::partial_sort(own, end, std::greater(), &Offer::gain);
    seekers.push_back(&track);
    offers.emplace_back(own.begin(), end);
  }
  const std::vector<int> assigned = Assign(offers, static_cast<int>(detections.size()));
  for (size_t row = 0; row < seekers.size(); ++row) {
    seekers[row]->detection = assigned[row];
    if (assigned[row] != kUnassigned) taken[assigned[row]] = true;
  }
}

void Tracker::StartTracks(std::span<const Detection> detections, const std::vector<bool>& taken) {
  is_full_ = false;
  for (int i = 0; i < std::ssize(detections); ++i) {
    if (taken[i] || !detections[i].is_strong) continue;
    is_full_ = tracks_.size() == kMaxTracks;
    if (is_full_) return;
    tracks_.push_back({.motion = Motion(detections[i].box),
                       .extent = detections[i].box,
                       .class_index = detections[i].class_index,
                       .region = detections[i].region,
                       .id = updates_ == 1 ? ++last_id_ : 0,
                       .detection = i});
  }
}

bool Tracker::IsDue(std::string_view model, int64_t track_id, int every) {
  const auto track = std::ranges::find(tracks_, track_id, &Track::id);
  if (track == tracks_.end()) return true;
  const Look now{updates_, track->motion.box().area()};
  const auto [entry, is_new] = track->looks.try_emplace(std::string(model), now);
  Look& last = entry->second;
  if (!is_new && now.update - last.update < every && now.area <= kGrowthWorthALook * last.area) {
    return false;
  }
  last = now;
  return true;
}

}  // namespace convlane::streams
