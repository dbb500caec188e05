#include "server/pipelines/object_cutter.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <complex>
#include <functional>
#include <span>
#include <string>

#include "absl/status/status_macros.h"
#include "kernels/ops/vision/box_filter.h"
#include "server/request/objects.h"
#include "server/request/tracking.h"
#include "text/quoted.h"

namespace convlane::pipelines {
namespace {

using models::FindOutput;
using settings::Then;
using Vector = std::complex<double>;  // Multiplying turns and scales.

// ArcFace's eyes, nose and corners of the mouth.
constexpr int kFaceSide = 112;
constexpr std::array<FramePoint, 5> kFacePoints = {{{38.2946, 51.6963},
                                                    {73.5318, 51.5014},
                                                    {56.0252, 71.7366},
                                                    {41.5493, 92.3655},
                                                    {70.7299, 92.2041}}};
// PaddleOCR takes a line that is this many times higher than wide for vertical text.
constexpr double kVerticalLine = 1.5;
constexpr double kMostMargin = 4;
constexpr float kPoseMargin = 0.125;  // MMPose's and ViTPose's.

template <class T>
std::vector<T> ValuesOrNone(const Outputs& answer, std::string_view name) {
  const models::WireTensor* output = FindOutput(answer, name);
  return output == nullptr ? std::vector<T>() : models::ValuesOf<T>(*output);
}

FramePoint ToPoint(Vector vector) { return {vector.real(), vector.imag()}; }

// The cut of `size` whose sides are `across` and `down` in the frame, with a margin around it.
Cut Warp(Vector origin, Vector across, Vector down, ImageSize size, double margin) {
  const double growth = 1 + 2 * margin;
  return {.width = size.width,
          .height = size.height,
          .origin = ToPoint(origin - margin * (across + down)),
          .is_warp = true,
          .across = ToPoint(across * (growth / size.width)),
          .down = ToPoint(down * (growth / size.height))};
}

}  // namespace

Objects::Objects(const Outputs& answer)
    : pictures(models::FramesOfObjects(answer)),
      classes(ValuesOrNone<int32_t>(answer, "classes")),
      boxes(ValuesOrNone<Rectangle>(answer, "boxes")),
      corners(ValuesOrNone<float>(answer, "corners")),
      keypoints(ValuesOrNone<float>(answer, "keypoints")),
      keypoint_values(keypoints.empty() ? 0 : FindOutput(answer, "keypoints")->shape.back()),
      track_ids(ValuesOrNone<int64_t>(answer, models::kTrackIds)) {}

absl::StatusOr<ObjectCutter> ObjectCutter::Make(const Then& spec,
                                                const models::FrameEntry& detector,
                                                const models::FrameEntry& second) {
  RETURN_IF_ERROR(CheckRange("margin", spec.margin(), -0.4, kMostMargin));
  RETURN_IF_ERROR(CheckRange("min_size", spec.min_size(), 0, FrameFormat::kMaxSide));
  RETURN_IF_ERROR(CheckRange("max_objects", spec.max_objects(), 1, kMaxObjects));
  RETURN_IF_ERROR(CheckRange("every", spec.every(), 1, INT32_MAX));
  RETURN_IF_ERROR(CheckRange("align", spec.align(), Then::Align_MIN, Then::Align_MAX));
  ObjectCutter cutter(spec);
  RETURN_IF_ERROR(cutter.ReadClasses(detector));
  RETURN_IF_ERROR(cutter.ReadAlignment(detector, second));
  return cutter;
}

// The detector reads them as it reads a request's, into the bits that follow its BoxFilter.
absl::Status ObjectCutter::ReadClasses(const models::FrameEntry& detector) {
  for (const std::string& name : spec_.classes()) {
    const models::Parameters given = {{"classes", name}};
    models::ParameterReader parameters(given);
    ASSIGN_OR_RETURN(const models::Question question, detector.answerer().Ask(parameters));
    if (std::ssize(question.row_words) <= BoxFilterWords(0)) {
      return Invalid("classes does not apply: the first model's objects have none");
    }
    const auto bits = std::span(question.row_words).subspan(BoxFilterWords(0));
    class_bits_.resize(bits.size());
    std::ranges::transform(bits, class_bits_, class_bits_.begin(), std::bit_or());
  }
  return absl::OkStatus();
}

absl::Status ObjectCutter::ReadAlignment(const models::FrameEntry& detector,
                                         const models::FrameEntry& second) {
  const auto& found = detector.signature().outputs;
  const auto& given = second.signature().outputs;
  // A rectangle of the frame places these, and none fits a cut that is turned.
  const bool gives_maps = second.task() != "outputs" && (FindOutput(given, "region") != nullptr ||
                                                         FindOutput(given, "masks") != nullptr);
  const bool has_corners = FindOutput(found, "corners") != nullptr;
  if (spec_.align() == Then::AUTO) {
    spec_.set_align(!spec_.keypoint_targets().empty() ? Then::KEYPOINTS
                    : has_corners && !gives_maps      ? Then::CORNERS
                                                      : Then::BOX);
  }
  if (spec_.align() != Then::KEYPOINTS && !spec_.keypoint_targets().empty()) {
    return Invalid("keypoint_targets is for align: KEYPOINTS");
  }
  const PrepareFrame input = second.fitting().TypicalOp();
  if (spec_.align() == Then::BOX) {
    if (second.task() != "pose") return absl::OkStatus();
    aligned_ = {input.width, input.height};
    if (!spec_.has_margin()) spec_.set_margin(kPoseMargin);
    return absl::OkStatus();
  }
  if (gives_maps) {
    return Invalid("its maps or masks cannot be placed in the frame once align has turned them");
  }
  if (spec_.align() == Then::CORNERS) {
    lays_lines_flat_ = detector.task() == "detect_text";
    return has_corners ? absl::OkStatus()
                       : Invalid("align is CORNERS, but the first model gives no oriented boxes");
  }

  const models::TensorSpec* keypoints = FindOutput(found, "keypoints");
  if (keypoints == nullptr) return Invalid("align is KEYPOINTS, but the first model gives none");
  const auto& fractions = spec_.keypoint_targets();
  if (fractions.empty() && keypoints->shape[1] == std::ssize(kFacePoints)) {
    aligned_ = {kFaceSide, kFaceSide};
    targets_.assign(kFacePoints.begin(), kFacePoints.end());
    return absl::OkStatus();
  }
  if (fractions.size() != 2 * keypoints->shape[1] || fractions.size() < 4) {
    return Invalid("the first model gives ", keypoints->shape[1], " keypoints; to align by two or ",
                   "more, keypoint_targets needs an x and a y for each, but it has ",
                   fractions.size(), " numbers");
  }
  aligned_ = {input.width, input.height};
  for (int i = 0; i < fractions.size(); i += 2) {
    RETURN_IF_ERROR(CheckRange("each of keypoint_targets", fractions[i], 0, 1));
    RETURN_IF_ERROR(CheckRange("each of keypoint_targets", fractions[i + 1], 0, 1));
    targets_.push_back(
        {double{fractions[i]} * input.width, double{fractions[i + 1]} * input.height});
  }
  const auto is_first = [&](const FramePoint& point) {
    return point.x == targets_[0].x && point.y == targets_[0].y;
  };
  if (std::ranges::all_of(targets_, is_first)) return Invalid("keypoint_targets are all one point");
  return absl::OkStatus();
}

bool ObjectCutter::Wants(const Objects& objects, int index) const {
  const Rectangle& box = objects.boxes[index];
  const int32_t id = objects.classes[index];
  return (spec_.min_size() == 0 ||
          std::min(box[2] - box[0], box[3] - box[1]) >= spec_.min_size()) &&
         (class_bits_.empty() || (class_bits_[id / 64] >> id % 64 & 1) != 0);
}

Cut ObjectCutter::CutOf(const Objects& objects, int index, const FrameFormat& frame) const {
  if (spec_.align() == Then::CORNERS) return ByCorners(&objects.corners[size_t{8} * index]);
  if (spec_.align() == Then::KEYPOINTS) {
    const int64_t values = objects.keypoint_values;
    return ByKeypoints(&objects.keypoints[index * targets_.size() * values], values);
  }
  if (aligned_.width > 0) return ByWidenedBox(objects.boxes[index]);
  const auto [x1, y1, x2, y2] = objects.boxes[index];
  const float across = (x2 - x1) * spec_.margin();
  const float down = (y2 - y1) * spec_.margin();
  return CropOf({x1 - across, y1 - down, x2 + across, y2 + down}, frame);
}

// Pose networks are trained on boxes that grow to their input's proportions.
Cut ObjectCutter::ByWidenedBox(const Rectangle& box) const {
  const double scale =
      std::max(double{box[2] - box[0]} / aligned_.width, double{box[3] - box[1]} / aligned_.height);
  const Vector across(scale * aligned_.width, 0);
  const Vector down(0, scale * aligned_.height);
  const Vector middle = Vector(box[0] + box[2], box[1] + box[3]) / 2.0;
  return Warp(middle - (across + down) / 2.0, across, down, aligned_, spec_.margin());
}

// At the frame's resolution, as PaddleOCR cuts its lines.
Cut ObjectCutter::ByCorners(const float* corners) const {
  std::array<Vector, 4> points;
  for (size_t i = 0; i < points.size(); ++i) points[i] = {corners[2 * i], corners[2 * i + 1]};
  const auto length = [&](int a, int b, int c, int d) {
    const double longer =
        std::max(std::abs(points[a] - points[b]), std::abs(points[c] - points[d]));
    return static_cast<int>(
        std::fmin(std::fmax(longer * (1 + 2 * spec_.margin()), 1), FrameFormat::kMaxSide));
  };
  ImageSize size = {length(0, 1, 2, 3), length(0, 3, 1, 2)};
  // Corners that go round the other way would give a mirror image.
  if ((std::conj(points[1] - points[0]) * (points[3] - points[0])).imag() < 0) {
    std::ranges::reverse(points);
  }
  if (lays_lines_flat_ && size.height >= kVerticalLine * size.width) {
    std::ranges::rotate(points, points.begin() + 1);
    std::swap(size.width, size.height);
  }
  // The parallelogram that fits them best, as rounding may have skewed them.
  const Vector across = (points[1] - points[0] + points[2] - points[3]) / 2.0;
  const Vector down = (points[3] - points[0] + points[2] - points[1]) / 2.0;
  const Vector middle = (points[0] + points[1] + points[2] + points[3]) / 4.0;
  return Warp(middle - (across + down) / 2.0, across, down, size, spec_.margin());
}

// The turn, scale and shift that bring the keypoints nearest to their targets, as in InsightFace.
Cut ObjectCutter::ByKeypoints(const float* keypoints, int64_t values) const {
  const auto point = [&](size_t i) {
    return Vector(keypoints[i * values], keypoints[i * values + 1]);
  };
  const auto target = [&](size_t i) { return Vector(targets_[i].x, targets_[i].y); };
  Vector middle;
  Vector target_middle;
  for (size_t i = 0; i < targets_.size(); ++i) {
    middle += point(i) / static_cast<double>(targets_.size());
    target_middle += target(i) / static_cast<double>(targets_.size());
  }
  Vector agreement;
  double spread = 0;
  for (size_t i = 0; i < targets_.size(); ++i) {
    agreement += std::conj(point(i) - middle) * (target(i) - target_middle);
    spread += std::norm(point(i) - middle);
  }
  // Keypoints that coincide show only that point.
  const Vector to_frame = std::norm(agreement) > 0 ? spread / agreement : Vector();
  return Warp(middle - to_frame * target_middle, to_frame * Vector(aligned_.width, 0),
              to_frame * Vector(0, aligned_.height), aligned_, spec_.margin());
}

}  // namespace convlane::pipelines
