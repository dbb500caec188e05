#include "client/command/overlay.h"

#include <algorithm>
#include <array>
#include <iterator>
#include <ranges>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "client/command/map_overlay.h"
#include "client/draw/canvas.h"
#include "client/draw/labels.h"
#include "media/picture/picture.h"

namespace convlane::command {
namespace {

// The limbs of COCO's 17 keypoints: nose, eyes, ears, shoulders, elbows, wrists, hips, knees and
// ankles, left before right.
constexpr size_t kBodyKeypoints = 17;
constexpr auto kLimbs = std::to_array<std::array<int, 2>>({{0, 1},
                                                           {0, 2},
                                                           {1, 3},
                                                           {2, 4},
                                                           {5, 6},
                                                           {5, 7},
                                                           {7, 9},
                                                           {6, 8},
                                                           {8, 10},
                                                           {5, 11},
                                                           {6, 12},
                                                           {11, 12},
                                                           {11, 13},
                                                           {13, 15},
                                                           {12, 14},
                                                           {14, 16}});

constexpr Colour kRegionColour = {170, 170, 170};  // It shows on black and on white.
constexpr float kLeastVisibleScore = 0.3F;         // Of a keypoint.

// A second model's classes start further on in the palette, so that they differ from the first's.
constexpr int kColoursPerDepth = 7;

std::string Scored(std::string_view label, float score) {
  return absl::StrFormat("%s %.2f", label, score);
}

// Its class and score, and what second models read or recognised in it.
std::string Caption(const client::Finding& object) {
  std::string own = object.label;
  if (object.track_id) absl::StrAppend(&own, " #", *object.track_id);
  std::vector<std::string> parts = {Scored(own, object.score)};
  for (const client::SecondAnswer& second : object.then) {
    const auto* text = std::get_if<client::Text>(&second.answer);
    const auto* classes = std::get_if<client::Findings>(&second.answer);
    if (text != nullptr && !text->text.empty()) {
      if (own == "text") return text->text;  // A text detector's label would only be in the way.
      parts.push_back(text->text);
    } else if (classes != nullptr && !classes->list.empty() && !classes->list[0].box) {
      parts.push_back(Scored(classes->list[0].label, classes->list[0].score));
    }
  }
  return absl::StrJoin(parts, " · ");
}

// The corner of a turned object's upright box is empty, so its label starts at its highest corner.
Rectangle LabelledArea(const client::Finding& object) {
  Rectangle area = ToRectangle(*object.box);
  if (!object.corners) return area;
  const auto& corners = *object.corners;
  const auto leftmost =
      std::ranges::min(corners, {}, [](auto point) { return point[0] + point[1]; });
  const auto highest = std::ranges::min(corners, {}, [](auto point) { return point[1]; });
  const float gap = leftmost[0] - area.left + leftmost[1] - area.top;
  if (gap > std::min(area.width(), area.height()) / 4) area.left = highest[0];
  return area;
}

// What an answer is about: the frame, a region, or an object that an earlier model found.
struct Subject {
  Rectangle area;
  Colour colour = {};
  int depth = 0;  // The number of models before this one.
};

// Draws in three layers, so that no tint dulls a line and no line crosses a label.
class Painter {
 public:
  explicit Painter(const Tensor& rgb) : canvas_(rgb) {}

  absl::Status Paint(const client::Answers& answers, std::span<const client::Box> regions) {
    for (size_t i = 0; i < answers.size(); ++i) {
      Subject subject = {canvas_.whole(), DistinctColour(0)};
      if (i < regions.size()) subject.area = ToRectangle(regions[i]);
      RETURN_IF_ERROR(Add(answers[i], subject));
    }
    for (const client::Box& region : regions) canvas_.Box(ToRectangle(region), kRegionColour);
    // The best last, and so on top.
    for (const auto& [object, colour] : objects_ | std::views::reverse)
      DrawOutline(*object, colour);
    for (const auto& [keypoints, subject] : poses_) DrawKeypoints(*keypoints, subject);
    return DrawLabels(labels_, canvas_);
  }

 private:
  // Tints at once, and keeps the lines and the labels for later.
  absl::Status Add(const client::Answer& answer, const Subject& subject) {
    const bool is_first = subject.depth == 0;  // Otherwise the object's caption speaks for it.
    if (const auto* findings = std::get_if<client::Findings>(&answer)) {
      for (const client::Finding& finding : findings->list) {
        if (finding.box) {
          RETURN_IF_ERROR(AddObject(finding, subject.depth));
        } else if (is_first) {
          labels_.push_back({Scored(finding.label, finding.score), DistinctColour(finding.class_id),
                             subject.area, Label::Place::kCorner});
        }
      }
    } else if (const auto* classes = std::get_if<client::ClassMap>(&answer)) {
      std::ranges::move(DrawClassMap(*classes, canvas_), std::back_inserter(labels_));
    } else if (const auto* dense = std::get_if<client::DenseMap>(&answer)) {
      std::ranges::move(DrawDenseMap(*dense, canvas_), std::back_inserter(labels_));
    } else if (const auto* pose = std::get_if<client::Pose>(&answer)) {
      poses_.emplace_back(&pose->keypoints, subject);
    } else if (const auto* text = std::get_if<client::Text>(&answer); text && is_first) {
      labels_.push_back({Scored(text->text, text->score), subject.colour, subject.area});
    }
    return absl::OkStatus();
  }

  absl::Status AddObject(const client::Finding& object, int depth) {
    const Colour colour =
        DistinctColour(object.track_id.value_or(object.class_id + kColoursPerDepth * depth));
    const Subject subject = {ToRectangle(*object.box), colour, depth + 1};
    if (object.mask) {
      RETURN_IF_ERROR(DrawMask(*object.mask, colour, canvas_));
    }
    objects_.emplace_back(&object, colour);
    poses_.emplace_back(&object.keypoints, subject);
    labels_.push_back({Caption(object), colour, LabelledArea(object)});
    for (const client::SecondAnswer& second : object.then) {
      RETURN_IF_ERROR(Add(second.answer, subject));
    }
    return absl::OkStatus();
  }

  void DrawOutline(const client::Finding& object, Colour colour) {
    const Rectangle box = ToRectangle(*object.box);
    if (!object.corners) return canvas_.Box(box, colour);
    const client::Corners& corners = *object.corners;
    for (size_t i = 0; i < corners.size(); ++i) {
      const auto& [from, to] = std::pair(corners[i], corners[(i + 1) % corners.size()]);
      canvas_.Line({from[0], from[1]}, {to[0], to[1]}, canvas_.LineWidth(box), colour);
    }
  }

  void DrawKeypoints(const client::Keypoints& points, const Subject& subject) {
    const float width = canvas_.LineWidth(subject.area);
    const auto join = [&](size_t from, size_t to, float thickness, Colour ink) {
      for (const size_t end : {from, to}) {
        if (points[end].size() > 2 && points[end][2] < kLeastVisibleScore) return;
      }
      canvas_.Line({points[from][0], points[from][1]}, {points[to][0], points[to][1]}, thickness,
                   ink);
    };
    if (points.size() == kBodyKeypoints) {
      for (const auto [from, to] : kLimbs) join(from, to, width, subject.colour);
    }
    for (size_t i = 0; i < points.size(); ++i) join(i, i, 3 * width, DistinctColour(i + 1));
  }

  Canvas canvas_;
  std::vector<std::pair<const client::Finding*, Colour>> objects_;
  std::vector<std::pair<const client::Keypoints*, Subject>> poses_;
  std::vector<Label> labels_;
};

absl::StatusOr<Tensor> NewRgb(int64_t height, int64_t width) {
  ASSIGN_OR_RETURN(const TensorType type, TensorType::Make(DType::kUint8, {height, width, 3}));
  return Tensor(type);
}

}  // namespace

absl::StatusOr<Tensor> FrameAsRgb(const client::InferRequest& request) {
  ASSIGN_OR_RETURN(const Tensor frame, request.inputs.front().ToTensor());
  Dims shape = frame.shape();
  if (shape.size() == 1) {
    ASSIGN_OR_RETURN(const PictureInfo info, ReadPictureInfo(frame.bytes()));
    ASSIGN_OR_RETURN(Tensor rgb, NewRgb(info.height, info.width));
    RETURN_IF_ERROR(DecodePictureToRgb(frame.bytes(), rgb.mutable_bytes()));
    return rgb;
  }
  const auto is_format = [&](std::string name) {
    const auto format = request.parameters.find("format");
    return format != request.parameters.end() &&
           format->second == client::Parameters::mapped_type(std::move(name));
  };
  if (shape.size() == 4 && shape[0] == 1) shape.erase(shape.begin());
  if (shape.size() == 2) shape.push_back(1);
  if (frame.dtype() != DType::kUint8 || shape.size() != 3 || is_format("nv12")) {
    return absl::InvalidArgumentError(absl::StrCat(
        "results are drawn only on a picture, or on one UINT8 frame of RGB, BGR or grey; this is ",
        is_format("nv12") ? "NV12" : ToString(frame.type())));
  }
  ASSIGN_OR_RETURN(Tensor rgb, NewRgb(shape[0], shape[1]));
  const int64_t channels = shape[2];
  const bool bgr = is_format("bgr");
  const std::array order = {(bgr ? 2 : 0) % channels, 1 % channels, (bgr ? 0 : 2) % channels};
  const std::span source = frame.values<uint8_t>();
  uint8_t* target = rgb.mutable_values<uint8_t>().data();
  for (size_t pixel = 0; pixel < source.size(); pixel += channels) {
    for (const int64_t channel : order) *target++ = source[pixel + channel];
  }
  return rgb;
}

std::vector<client::Box> RegionsOf(const client::InferRequest& request) {
  const auto found = request.parameters.find("regions");
  if (found == request.parameters.end()) return {};
  const auto* text = std::get_if<std::string>(&found->second);
  std::vector<client::Box> regions;
  size_t edges = 0;
  for (const std::string_view number : absl::StrSplit(text ? *text : "", absl::ByAnyChar(",;"))) {
    if (edges % 4 == 0) regions.emplace_back();
    if (!absl::SimpleAtof(number, &regions.back()[edges++ % 4])) return {};
  }
  return regions;
}

absl::Status DrawAnswers(const client::Answers& answers, const Tensor& rgb,
                         std::span<const client::Box> regions) {
  return Painter(rgb).Paint(answers, regions);
}

}  // namespace convlane::command
