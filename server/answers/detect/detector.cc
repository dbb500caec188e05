// Answers a frame with objects: boxes, and perhaps keypoints, corners or masks.

#include <algorithm>
#include <bit>
#include <functional>
#include <iterator>
#include <ranges>
#include <type_traits>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_split.h"
#include "kernels/ops/vision/box_filter.h"
#include "server/answers/class_filter.h"
#include "server/answers/detect/head.h"
#include "server/answers/detect/instance_masks.h"
#include "server/answers/detect/oriented_boxes.h"
#include "server/answers/frame_size.h"
#include "server/answers/kinds.h"
#include "server/graph/detect.h"
#include "server/request/tensors.h"
#include "text/quoted.h"

namespace convlane::models {
namespace {

constexpr int64_t kMaxMaskBytes = 64 << 20;  // In one reply.

constexpr int kCocoClasses = 80;
// DETR's classes are COCO's own numbers, of which these name nothing.
constexpr int kUnusedCocoNumbers[] = {0, 12, 26, 29, 30, 45, 66, 68, 69, 71, 83};
constexpr std::string_view kCocoLabels =
    "person,bicycle,car,motorcycle,airplane,bus,train,truck,boat,traffic light,fire hydrant,"
    "stop sign,parking meter,bench,bird,cat,dog,horse,sheep,cow,elephant,bear,zebra,giraffe,"
    "backpack,umbrella,handbag,tie,suitcase,frisbee,skis,snowboard,sports ball,kite,baseball bat,"
    "baseball glove,skateboard,surfboard,tennis racket,bottle,wine glass,cup,fork,knife,spoon,bowl,"
    "banana,apple,sandwich,orange,broccoli,carrot,hot dog,pizza,donut,cake,chair,couch,"
    "potted plant,bed,dining table,toilet,tv,laptop,mouse,remote,keyboard,cell phone,microwave,"
    "oven,toaster,sink,refrigerator,book,clock,vase,scissors,teddy bear,hair drier,toothbrush";

Labels UsualLabels(settings::Detect::Head head, int classes) {
  using Spec = settings::Detect;
  if ((head == Spec::YUNET || head == Spec::SCRFD) && classes == 1) return {"face"};
  Labels coco = absl::StrSplit(kCocoLabels, ',');
  if (classes == kCocoClasses) return coco;
  for (const int number : kUnusedCocoNumbers) coco.insert(coco.begin() + number, "N/A");
  const bool has_queries = head == Spec::DETR || head == Spec::RTDETR;
  return has_queries && classes == std::ssize(coco) ? coco : Labels();
}

// One object's `part` after another's.
template <class Part>
auto Joined(std::span<const DetectedObject> objects, Part part) {
  using Values = std::invoke_result_t<Part, const DetectedObject&>;
  std::vector<std::ranges::range_value_t<Values>> joined;
  for (const DetectedObject& object : objects) {
    std::ranges::copy(std::invoke(part, object), std::back_inserter(joined));
  }
  return joined;
}

class Detector : public Answerer {
 public:
  Detector(settings::Detect spec, DetectorHead head, Labels labels)
      : spec_(std::move(spec)), head_(std::move(head)), labels_(std::move(labels)) {}

  int row_words() const override { return BoxFilterWords(op().classes); }
  bool needs_batch_axis() const override { return spec_.head() != settings::Detect::SCRFD; }

  std::string Describe() const override {
    std::string text = absl::StrCat(settings::Detect::Head_Name(spec_.head()), " head");
    if (!labels_.empty() || op().class_at == Detect::kAbsent) {
      absl::StrAppend(&text, ", classes: ", op().classes);
    }
    if (op().keypoints > 0) absl::StrAppend(&text, ", keypoints: ", op().keypoints);
    if (spec_.oriented()) text += ", oriented";
    if (spec_.masks()) text += ", masks";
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
    if (spec_.oriented()) specs.push_back({"corners", "FP32", {-1, 4, 2}});
    if (spec_.masks()) {
      specs.push_back({"masks", "BYTES", {-1}});
      specs.push_back({"mask_sizes", "INT32", {-1, 2}});
      specs.push_back({"mask_regions", "FP32", {-1, 4}});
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
    Asked asked{.iou_threshold = filter.iou_threshold};
    if (spec_.masks()) {
      ASSIGN_OR_RETURN(asked.frame_size, parameters.Flag(kFrameSize));
    }
    return Question{std::bind_front(&Detector::Objects, this, asked), std::move(words)};
  }

  absl::Status AddOutputs(graph::Graph& graph, graph::Value table, const PrepareFrame& input,
                          std::span<const graph::Value> network_outputs) const override {
    onnx::Builder builder(graph);
    ASSIGN_OR_RETURN(const graph::Value head, head_.assemble(builder, input, network_outputs));
    if (spec_.oriented()) return AddOrientedOutputs(graph, head_.OpFor(input), table, head);
    ASSIGN_OR_RETURN(const graph::Value detections,
                     graph::AddDetection(graph, head_.OpFor(input), table, head));
    graph.AddOutput("detections", detections);
    if (!spec_.masks()) return absl::OkStatus();
    return AddMaskOutputs(graph, head, detections, network_outputs[1]);
  }

 private:
  // What a request asks of the host's part.
  struct Asked {
    float iou_threshold = 0;
    bool frame_size = false;
  };

  absl::StatusOr<DetectedObjects> ReadRows(const Tensor& detections, int64_t frame) const {
    const int columns = op().columns();
    const float* row = PartOf<float>(detections, frame).data();
    if (row[Detect::kNonFinite] != 0) return NonFinite(frame);
    DetectedObjects objects{.truncated = row[Detect::kTruncated] != 0};
    objects.list.resize(static_cast<size_t>(row[Detect::kCount]));
    for (DetectedObject& object : objects.list) {
      row += columns;
      std::copy(row + Detect::kX1, row + Detect::kScore, object.box.begin());
      object.score = row[Detect::kScore];
      object.class_index = static_cast<int>(row[Detect::kClass]);
      object.keypoints = {row + Detect::kKeypoints, row + columns};
    }
    return objects;
  }

  Answer Objects(const Asked& asked, const Seen& seen, std::span<const Tensor> results) const {
    std::vector<DetectedObjects> frames;
    int64_t mask_bytes_left = kMaxMaskBytes;
    for (int64_t frame = 0; frame < std::ssize(seen.frames); ++frame) {
      ASSIGN_OR_RETURN(frames.emplace_back(),
                       spec_.oriented()
                           ? SelectOriented(op(), asked.iou_threshold, seen, frame, results)
                           : ReadRows(results[0], frame));
      if (!spec_.masks()) continue;
      RETURN_IF_ERROR(MakeMasks(seen, frame, results.subspan(1), asked.frame_size, mask_bytes_left,
                                frames.back()));
    }
    return ToOutputs(std::move(frames));
  }

  std::vector<WireTensor> ToOutputs(std::vector<DetectedObjects> frames) const {
    std::vector<DetectedObject> objects;
    std::vector<int32_t> counts;
    std::vector<uint8_t> truncated;
    for (DetectedObjects& frame : frames) {
      counts.push_back(static_cast<int32_t>(frame.list.size()));
      truncated.push_back(frame.truncated);
      std::ranges::move(frame.list, std::back_inserter(objects));
    }
    std::vector<float> scores;
    std::vector<int32_t> classes;
    std::vector<std::string> labels;
    std::vector<std::string> masks;
    for (DetectedObject& object : objects) {
      scores.push_back(object.score);
      classes.push_back(object.class_index);
      labels.push_back(LabelOf(labels_, object.class_index));
      if (spec_.masks()) masks.push_back(std::move(object.mask.counts));
    }
    const int64_t found = std::ssize(objects);
    std::vector answer = {
        ToWire("boxes", DType::kFloat32, {found, 4}, Joined(objects, &DetectedObject::box)),
        ToWire("scores", DType::kFloat32, {found}, scores),
        ToWire("classes", DType::kInt32, {found}, classes),
        ToWire("labels", {found}, labels),
        ToWire("counts", DType::kInt32, {std::ssize(frames)}, counts),
        ToWire("truncated", DType::kBool, {std::ssize(frames)}, truncated)};
    if (op().keypoints > 0) {
      answer.push_back(ToWire("keypoints", DType::kFloat32,
                              {found, op().keypoints, op().keypoint_values},
                              Joined(objects, &DetectedObject::keypoints)));
    }
    if (spec_.oriented()) {
      answer.push_back(ToWire("corners", DType::kFloat32, {found, 4, 2},
                              Joined(objects, &DetectedObject::corners)));
    }
    if (spec_.masks()) {
      const auto size = [](const DetectedObject& object) { return object.mask.size; };
      const auto region = [](const DetectedObject& object) { return object.mask.region; };
      answer.push_back(ToWire("masks", {found}, masks));
      answer.push_back(ToWire("mask_sizes", DType::kInt32, {found, 2}, Joined(objects, size)));
      answer.push_back(
          ToWire("mask_regions", DType::kFloat32, {found, 4}, Joined(objects, region)));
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
  Labels labels =
      settings.labels.empty() ? UsualLabels(spec.head(), head.op.classes) : settings.labels;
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
              {"classes", "a frame that is sent to a detector", {"labels"}},
              FrameSizeUse()}};
}

}  // namespace convlane::models
