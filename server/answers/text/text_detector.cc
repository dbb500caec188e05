// Answers a frame with an oriented box for each line of text.

#include <algorithm>
#include <cmath>
#include <functional>
#include <utility>

#include "absl/status/status_macros.h"
#include "server/answers/kinds.h"
#include "server/answers/pixel_answerer.h"
#include "server/answers/text/reading_order.h"
#include "server/answers/text/text_boxes.h"
#include "server/request/tensors.h"
#include "text/quoted.h"

namespace convlane::models {
namespace {

// PaddleOCR's, in the frame's pixels.
constexpr double kLeastSide = 4;

constexpr int kMostLines = 4096;

// Takes corners to the frame's whole pixels, and makes the top left one the first.
void MoveToFrame(TextBox& box, const TextMap& map, const Seen& seen, const FrameRow& frame) {
  const auto pixel = [](double in_input, const AxisPlacement& axis, int side) {
    return std::clamp(std::rint((in_input - axis.origin) * axis.exact_step), 0.0, side - 1.0);
  };
  for (MapPoint& corner : box.corners) {
    corner = {
        pixel(corner.x * seen.input_width / map.width, frame.placement.x, frame.format.width),
        pixel(corner.y * seen.input_height / map.height, frame.placement.y, frame.format.height)};
  }
  const auto from_top_left = [](MapPoint corner) {
    return std::pair(corner.x + corner.y, corner.x);
  };
  std::ranges::rotate(box.corners, std::ranges::min_element(box.corners, {}, from_top_left));
}

bool IsTiny(const TextBox& box) {
  const auto side_to = [&](int corner) {
    return std::hypot(box.corners[corner].x - box.corners[0].x,
                      box.corners[corner].y - box.corners[0].y);
  };
  return std::min(side_to(1), side_to(3)) < kLeastSide;
}

class TextDetector : public Answerer {
 public:
  TextDetector(OutputLayout layout, TextBoxRule rule, std::string label)
      : layout_(layout), rule_(rule), label_(std::move(label)) {}

  std::string Describe() const override {
    return absl::StrCat("lines of text, scores from ", rule_.score_threshold);
  }
  std::vector<TensorSpec> outputs() const override {
    return {{"boxes", "FP32", {-1, 4}},     {"scores", "FP32", {-1}},  {"classes", "INT32", {-1}},
            {"labels", "BYTES", {-1}},      {"counts", "INT32", {-1}}, {"truncated", "BOOL", {-1}},
            {"corners", "FP32", {-1, 4, 2}}};
  }

  absl::Status AddOutputs(graph::Graph& graph, graph::Value /*table*/,
                          const PrepareFrame& /*input*/,
                          std::span<const graph::Value> network_outputs) const override {
    ASSIGN_OR_RETURN(const graph::Value map, layout_.ToNhwc(graph, network_outputs[0]));
    return AddOutputAs(graph, "map", map, DType::kFloat32);
  }

  absl::StatusOr<Question> Ask(ParameterReader& parameters) const override {
    TextBoxRule rule = rule_;
    ASSIGN_OR_RETURN(rule.score_threshold,
                     parameters.Number("score_threshold", 0, 1, rule_.score_threshold));
    return Question{.answer = std::bind_front(&TextDetector::Lines, this, rule)};
  }

 private:
  Answer Lines(const TextBoxRule& rule, const Seen& seen, std::span<const Tensor> results) const {
    RETURN_IF_ERROR(CheckFinite(seen, results[0]));
    std::vector<float> boxes;
    std::vector<float> scores;
    std::vector<float> corners;
    std::vector<int32_t> counts;
    std::vector<uint8_t> truncated;
    const int64_t frames = std::ssize(seen.frames);
    for (int64_t frame = 0; frame < frames; ++frame) {
      const TextMap map = {.values = PartOf<float>(results[0], frame),
                           .width = static_cast<int>(results[0].shape()[2]),
                           .height = static_cast<int>(results[0].shape()[1])};
      TextBoxes lines = FindTextBoxes(map, rule);
      for (TextBox& line : lines.boxes) MoveToFrame(line, map, seen, seen.frames[frame]);
      std::erase_if(lines.boxes, IsTiny);
      std::vector<MapPoint> starts;
      for (const TextBox& line : lines.boxes) starts.push_back(line.corners[0]);
      counts.push_back(static_cast<int32_t>(lines.boxes.size()));
      truncated.push_back(lines.truncated);
      for (const int index : ReadingOrder(starts)) {
        const TextBox& line = lines.boxes[index];
        const auto [left, right] = std::ranges::minmax(line.corners, {}, &MapPoint::x);
        const auto [top, bottom] = std::ranges::minmax(line.corners, {}, &MapPoint::y);
        for (const double edge : {left.x, top.y, right.x, bottom.y}) {
          boxes.push_back(static_cast<float>(edge));
        }
        for (const auto [x, y] : line.corners) {
          corners.insert(corners.end(), {static_cast<float>(x), static_cast<float>(y)});
        }
        scores.push_back(line.score);
      }
    }
    const int64_t found = std::ssize(scores);
    return std::vector{ToWire("boxes", DType::kFloat32, {found, 4}, boxes),
                       ToWire("scores", DType::kFloat32, {found}, scores),
                       ToWire("classes", DType::kInt32, {found}, std::vector<int32_t>(found)),
                       ToWire("labels", {found}, Labels(found, label_)),
                       ToWire("counts", DType::kInt32, {frames}, counts),
                       ToWire("truncated", DType::kBool, {frames}, truncated),
                       ToWire("corners", DType::kFloat32, {found, 4, 2}, corners)};
  }

  OutputLayout layout_;
  TextBoxRule rule_;
  std::string label_;
};

MadeAnswerer MakeTextDetector(const Settings& settings, const Trial& trial) {
  const settings::DetectText& spec = settings.values.detect_text();
  RETURN_IF_ERROR(CheckRange("pixel_threshold", spec.pixel_threshold(), 0, 1));
  RETURN_IF_ERROR(CheckRange("score_threshold", spec.score_threshold(), 0, 1));
  RETURN_IF_ERROR(CheckRange("unclip_ratio", spec.unclip_ratio(), 0, 10));
  RETURN_IF_ERROR(CheckRange("max_detections", spec.max_detections(), 1, kMostLines));
  RETURN_IF_ERROR(CheckLabelCount(settings.labels, 1));
  ASSIGN_OR_RETURN(const OutputLayout layout, OutputLayout::Of(trial));
  const Tensor& map = trial.outputs.front();
  if (layout.channels != 1 || map.type().rank() != 4 || !LieFromZeroToOne(map)) {
    return Invalid("the network's first output is ", ToString(map.type()),
                   "; a text detector's must be [N, 1, H, W], with values from 0 to 1");
  }
  const TextBoxRule rule = {.pixel_threshold = spec.pixel_threshold(),
                            .score_threshold = spec.score_threshold(),
                            .unclip_ratio = spec.unclip_ratio(),
                            .max_boxes = spec.max_detections()};
  return std::make_unique<TextDetector>(layout, rule,
                                        settings.labels.empty() ? "text" : settings.labels[0]);
}

}  // namespace

// Its one parameter is among a detector's.
AnswerKind TextBoxAnswers() { return {.task = "detect_text", .make = MakeTextDetector}; }

}  // namespace convlane::models
