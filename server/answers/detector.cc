// Answers a frame with boxes.

#include <algorithm>
#include <bit>
#include <functional>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_split.h"
#include "kernels/ops/vision/box_filter.h"
#include "server/answers/class_filter.h"
#include "server/answers/detector_head.h"
#include "server/answers/kinds.h"
#include "server/graph/detect.h"
#include "server/request/tensors.h"
#include "text/quoted.h"

namespace convlane::models {
namespace {

constexpr int kCocoClasses = 80;
constexpr std::string_view kCocoLabels =
    "person,bicycle,car,motorcycle,airplane,bus,train,truck,boat,traffic light,fire hydrant,"
    "stop sign,parking meter,bench,bird,cat,dog,horse,sheep,cow,elephant,bear,zebra,giraffe,"
    "backpack,umbrella,handbag,tie,suitcase,frisbee,skis,snowboard,sports ball,kite,baseball bat,"
    "baseball glove,skateboard,surfboard,tennis racket,bottle,wine glass,cup,fork,knife,spoon,bowl,"
    "banana,apple,sandwich,orange,broccoli,carrot,hot dog,pizza,donut,cake,chair,couch,"
    "potted plant,bed,dining table,toilet,tv,laptop,mouse,remote,keyboard,cell phone,microwave,"
    "oven,toaster,sink,refrigerator,book,clock,vase,scissors,teddy bear,hair drier,toothbrush";

class Detector : public Answerer {
 public:
  Detector(settings::Detect spec, DetectorHead head, Labels labels)
      : spec_(std::move(spec)), head_(std::move(head)), labels_(std::move(labels)) {}

  int row_words() const override { return BoxFilterWords(op().classes); }

  std::string Describe() const override {
    std::string text = absl::StrCat(settings::Detect::Head_Name(spec_.head()), " head");
    if (!labels_.empty() || op().class_at == Detect::kAbsent) {
      absl::StrAppend(&text, ", classes: ", op().classes);
    }
    if (op().keypoints > 0) absl::StrAppend(&text, ", keypoints: ", op().keypoints);
    absl::StrAppend(&text, ", scores above ", spec_.score_threshold());
    if (op().suppress) absl::StrAppend(&text, ", NMS at IoU ", spec_.iou_threshold());
    return text;
  }

  std::vector<TensorSpec> outputs() const override {
    std::vector<TensorSpec> specs = {{"boxes", "FP32", {-1, 4}}, {"scores", "FP32", {-1}},
                                     {"classes", "INT32", {-1}}, {"labels", "BYTES", {-1}},
                                     {"counts", "INT32", {-1}},  {"truncated", "BOOL", {-1}}};
    if (op().keypoints > 0) {
      specs.push_back({"keypoints", "FP32", {-1, op().keypoints, op().keypoint_values}});
    }
    return specs;
  }

  absl::StatusOr<Question> Ask(ParameterReader& parameters) const override {
    BoxFilter filter;
    ASSIGN_OR_RETURN(filter.score_threshold,
                     parameters.Number("score_threshold", 0, 1, spec_.score_threshold()));
    if (op().suppress) {
      ASSIGN_OR_RETURN(filter.iou_threshold,
                       parameters.Number("iou_threshold", 0, 1, spec_.iou_threshold()));
    }
    ASSIGN_OR_RETURN(std::vector<uint64_t> words,
                     ReadClassFilter(parameters, op().classes, labels_));
    words.insert(words.begin(), std::bit_cast<uint64_t>(filter));
    return Question{std::bind_front(&Detector::Boxes, this), std::move(words)};
  }

  absl::Status AddOutputs(graph::Graph& graph, graph::Value table, const PrepareFrame& input,
                          std::span<const graph::Value> network_outputs) const override {
    ASSIGN_OR_RETURN(const graph::Value head, head_.Assemble(graph, network_outputs));
    ASSIGN_OR_RETURN(const graph::Value detections,
                     graph::AddDetection(graph, head_.OpFor(input), table, head));
    graph.AddOutput("detections", detections);
    return absl::OkStatus();
  }

 private:
  Answer Boxes(const Seen& seen, std::span<const Tensor> results) const {
    std::vector<float> boxes;
    std::vector<float> scores;
    std::vector<float> keypoints;
    std::vector<int32_t> classes;
    std::vector<std::string> labels;
    std::vector<int32_t> counts;
    std::vector<uint8_t> truncated;
    const int columns = op().columns();
    const int64_t frames = std::ssize(seen.frames);
    for (int64_t frame = 0; frame < frames; ++frame) {
      const float* row = &results[0].values<float>()[frame * (1 + op().max_detections) * columns];
      if (row[Detect::kNonFinite] != 0) return NonFinite(frame);
      counts.push_back(static_cast<int32_t>(row[Detect::kCount]));
      truncated.push_back(row[Detect::kTruncated] != 0);
      for (int i = 0; i < counts.back(); ++i) {
        row += columns;
        boxes.insert(boxes.end(), row + Detect::kX1, row + Detect::kScore);
        scores.push_back(row[Detect::kScore]);
        classes.push_back(static_cast<int32_t>(row[Detect::kClass]));
        labels.push_back(LabelOf(labels_, classes.back()));
        keypoints.insert(keypoints.end(), row + Detect::kKeypoints, row + columns);
      }
    }
    const int64_t found = std::ssize(scores);
    std::vector answer = {ToWire("boxes", DType::kFloat32, {found, 4}, boxes),
                          ToWire("scores", DType::kFloat32, {found}, scores),
                          ToWire("classes", DType::kInt32, {found}, classes),
                          ToWire("labels", {found}, labels),
                          ToWire("counts", DType::kInt32, {frames}, counts),
                          ToWire("truncated", DType::kBool, {frames}, truncated)};
    if (op().keypoints > 0) {
      answer.push_back(ToWire("keypoints", DType::kFloat32,
                              {found, op().keypoints, op().keypoint_values}, keypoints));
    }
    return answer;
  }

  const Detect& op() const { return head_.op; }

  settings::Detect spec_;
  DetectorHead head_;
  Labels labels_;
};

MadeAnswerer MakeDetector(const Settings& settings, const Trial& trial) {
  const settings::Detect& spec = settings.values.detect();
  RETURN_IF_ERROR(CheckRange("score_threshold", spec.score_threshold(), 0, 1));
  RETURN_IF_ERROR(CheckRange("iou_threshold", spec.iou_threshold(), 0, 1));
  ASSIGN_OR_RETURN(DetectorHead head, ReadDetectorHead(settings, trial));
  Labels labels = settings.labels;
  if (labels.empty() && head.op.classes == kCocoClasses) labels = absl::StrSplit(kCocoLabels, ',');
  if (labels.empty() && spec.head() == settings::Detect::YUNET && head.op.classes == 1) {
    labels = {"face"};
  }
  return std::make_unique<Detector>(spec, std::move(head), std::move(labels));
}

}  // namespace

AnswerKind BoxAnswers() {
  return {.task = "detect",
          .make = MakeDetector,
          .parameters = {
              {"score_threshold",
               "a frame that is sent to a detector",
               {"confidence", "conf_thres", "min_score"}},
              {"iou_threshold", "a frame that is sent to a detector with NMS", {"nms_threshold"}},
              {"classes", "a frame that is sent to a detector", {"labels"}}}};
}

}  // namespace convlane::models
