// Answers a frame with a class for each pixel, and says which part of the frame those cover.

#include <algorithm>
#include <functional>
#include <optional>
#include <utility>

#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "server/answers/frame_size.h"
#include "server/answers/kinds.h"
#include "server/answers/pixel_answerer.h"
#include "server/request/tensors.h"

namespace convlane::models {
namespace {

using graph::Graph;
using graph::Value;

constexpr int kClassesInAByte = 256;
// Of one frame, that are downloaded to be resized: 32 MiB.
constexpr int64_t kMaxScores = 1 << 23;

bool FitsAByte(int64_t class_id) { return class_id >= 0 && class_id < kClassesInAByte; }

struct Classes {
  std::optional<int64_t> count;  // Unknown if the network picks them in a way of its own.
  bool fit_a_byte = true;        // As far as is known.
};

// A single channel may hold classes that the network picked itself.
Classes ClassesOf(const Trial& trial, const OutputLayout& layout, const Labels& labels) {
  const auto counted = [](int64_t count) { return Classes{count, count <= kClassesInAByte}; };
  if (layout.channels > 1) return counted(layout.channels);
  Value value = OriginOf(trial.graph, trial.first_output);
  const DType dtype = trial.graph.type(value).dtype();
  if (IsFloat(dtype) || dtype == DType::kBool) return counted(2);
  while (const graph::Node* node = trial.graph.producer(value)) {
    value = node->inputs[0];
    const auto* reduce = graph::As<Reduce>(node->action);
    if (reduce != nullptr && reduce->reduction == Reduction::kArgMax) {
      return counted(trial.graph.type(value).dim(static_cast<int>(reduce->axes[0])));
    }
    if (!graph::As<Copy>(node->action) && !graph::As<graph::Reshape>(node->action) &&
        !graph::As<graph::Transpose>(node->action)) {
      break;
    }
  }
  const auto fits = [](float class_id) { return FitsAByte(static_cast<int64_t>(class_id)); };
  return {.fit_a_byte = labels.size() <= kClassesInAByte &&
                        std::ranges::all_of(trial.outputs.front().ToFloats(), fits)};
}

// A mask's one label names what it finds.
Labels LabelsFor(const Classes& classes, const OutputLayout& layout, const Labels& given) {
  if (layout.channels == 1 && classes.count == 2 && given.size() == 1) {
    return {"background", given[0]};
  }
  const absl::Status fit = CheckLabelCount(given, classes.count.value_or(std::ssize(given)));
  // Which class lacks its label cannot be told, and one that is off by one would mislead.
  LOG_IF(WARNING, !fit.ok()) << "a segmenter's labels are not used: " << fit.message();
  return fit.ok() ? given : Labels();
}

// UINT8 if every class fits that, and otherwise INT32 as it is.
Tensor Narrowed(const Tensor& map) {
  if (map.dtype() == DType::kUint8 || !std::ranges::all_of(map.values<int32_t>(), FitsAByte)) {
    return map;
  }
  Tensor bytes(map.type().WithDType(DType::kUint8));
  std::ranges::copy(map.values<int32_t>(), bytes.mutable_values<uint8_t>().begin());
  return bytes;
}

class Segmenter : public PixelAnswerer {
 public:
  Segmenter(OutputLayout layout, Classes classes, const Labels& labels, float threshold,
            Sampling sampling)
      : PixelAnswerer(layout, classes.count && classes.fit_a_byte ? DType::kUint8 : DType::kInt32),
        classes_(classes),
        threshold_(threshold),
        sampling_(sampling) {
    if (!labels.empty()) labels_ = ToWire("labels", {std::ssize(labels)}, labels);
  }

  std::string Describe() const override {
    if (!classes_.count) return "a class map";
    return channels() == 1 && classes_.count == 2
               ? absl::StrCat("a class map, threshold ", threshold_)
               : absl::StrCat("a map of ", *classes_.count, " classes");
  }
  std::vector<TensorSpec> outputs() const override {
    std::vector<TensorSpec> specs = {
        {"class_map", classes_.fit_a_byte ? "UINT8" : "INT32", {-1, -1}}, {"region", "FP32", {4}}};
    if (labels_) specs.push_back({"labels", "BYTES", labels_->shape});
    return specs;
  }

  absl::StatusOr<Question> Ask(ParameterReader& parameters) const override {
    ASSIGN_OR_RETURN(const bool at_frame_size, parameters.Flag(kFrameSize));
    return Question{.answer = std::bind_front(&Segmenter::ClassMap, this, at_frame_size),
                    .ending = at_frame_size ? &scores_ending_ : nullptr};
  }

 private:
  Answer ClassMap(bool at_frame_size, const Seen& seen, std::span<const Tensor> results) const {
    ASSIGN_OR_RETURN(const Shown shown,
                     at_frame_size ? AtFrameSize(seen, results) : PixelsOf(seen, results));
    const auto& [map, rows, columns] = shown;
    std::vector outputs = {
        ForEachFrame("class_map", seen, classes_.fit_a_byte ? Narrowed(map) : map,
                     {rows.size, columns.size}),
        RegionOf(seen, shown)};
    if (labels_) outputs.push_back(*labels_);
    return outputs;
  }

  // From what AddScores added.
  absl::StatusOr<Shown> AtFrameSize(const Seen& seen, std::span<const Tensor> results) const {
    const FrameFormat& frame = seen.frames.front().format;
    if (!IsFloat(results[0].dtype())) {
      ASSIGN_OR_RETURN(const Shown map, PixelsOf(seen, results));
      return NearestAtFrameSize(map, frame, sampling_);
    }
    RETURN_IF_ERROR(CheckFinite(seen, results[0]));
    ASSIGN_OR_RETURN(const Shown scores, ShownOf(seen, results[0]));
    return ClassesAtFrameSize(scores, frame, threshold_,
                              classes_.fit_a_byte ? DType::kUint8 : DType::kInt32);
  }

  // The scores themselves, or the usual class map if there are none or too many.
  absl::Status AddScores(Graph& graph, std::span<const Value> network_outputs) const {
    const TensorType& type = graph.type(network_outputs[0]);
    if (!IsFloat(graph.type(OriginOf(graph, network_outputs[0])).dtype()) ||
        type.elements() / type.dim(0) > kMaxScores) {
      return AddPixels(graph, network_outputs[0]);
    }
    ASSIGN_OR_RETURN(const Value scores, layout().ToNhwc(graph, network_outputs[0]));
    return AddOutputAs(graph, "scores", scores, DType::kFloat32);
  }

  absl::StatusOr<Value> AddLevels(Graph& graph, Value values) const override {
    if (channels() > 1) return graph.Apply(Reduce{Reduction::kArgMax, {3}}, {values});
    // The network may have picked the classes itself.
    if (!IsFloat(graph.type(OriginOf(graph, values)).dtype())) return values;
    const Value threshold = graph.AddConstant(Tensor::Floats({1}, {&threshold_, 1}));
    return graph.Apply(Elementwise{Function::kLess}, {threshold, values});
  }

  Classes classes_;
  float threshold_;
  Sampling sampling_;  // Of classes that the network picked.
  std::optional<WireTensor> labels_;
  Ending scores_ending_ = std::bind_front(&Segmenter::AddScores, this);
};

MadeAnswerer MakeSegmenter(const Settings& settings, const Trial& trial) {
  ASSIGN_OR_RETURN(const OutputLayout layout, OutputLayout::Of(trial));
  const Classes classes = ClassesOf(trial, layout, settings.labels);
  // A logit of 0 is a probability of one half.
  const settings::Segment& spec = settings.values.segment();
  const bool gives_logits =
      layout.channels == 1 &&
      (EndsInLinearLayer(trial) ||
       std::ranges::any_of(trial.outputs.front().ToFloats(), [](float x) { return x < 0; }));
  return std::make_unique<Segmenter>(layout, classes, LabelsFor(classes, layout, settings.labels),
                                     gives_logits && !spec.has_threshold() ? 0 : spec.threshold(),
                                     spec.rounds_down() ? Sampling::kStarts : Sampling::kEdges);
}

}  // namespace

AnswerKind ClassMapAnswers() {
  return {.task = "segment", .make = MakeSegmenter, .parameters = {FrameSizeUse()}};
}

}  // namespace convlane::models
