// Answers a frame with its likeliest classes.

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <utility>

#include "absl/status/status_macros.h"
#include "server/answers/kinds.h"
#include "server/request/tensors.h"
#include "text/quoted.h"

namespace convlane::models {
namespace {

enum class Scoring : uint8_t { kAsGiven, kSoftmax, kSigmoid };

// Softmax and ranking run on the host: that is as quick as a launch, any k has the same plan, and
// classes whose probabilities underflow keep their order.
class Classifier : public Answerer {
 public:
  Classifier(int classes, int top_k, Scoring scoring, Labels labels)
      : classes_(classes), top_k_(top_k), scoring_(scoring), labels_(std::move(labels)) {}

  std::string Describe() const override {
    static constexpr std::string_view kAfter[] = {"", ", after softmax", ", after a sigmoid"};
    return absl::StrCat("the best ", std::min(top_k_, classes_), " of ", classes_, " classes",
                        kAfter[static_cast<int>(scoring_)]);
  }
  std::vector<TensorSpec> outputs() const override {
    return {{"scores", "FP32", {-1}}, {"classes", "INT32", {-1}}, {"labels", "BYTES", {-1}}};
  }

  absl::StatusOr<Question> Ask(ParameterReader& parameters) const override {
    ASSIGN_OR_RETURN(const int k, parameters.Integer("top_k", 1, INT32_MAX, top_k_));
    return Question{.answer =
                        std::bind_front(&Classifier::BestClasses, this, std::min(k, classes_))};
  }

  absl::Status AddOutputs(graph::Graph& graph, graph::Value table, const PrepareFrame& /*input*/,
                          std::span<const graph::Value> network_outputs) const override {
    const int64_t frames = graph.type(table).dim(0);
    ASSIGN_OR_RETURN(const graph::Value scores,
                     graph.Reshaped(network_outputs[0], {frames, classes_}));
    return AddOutputAs(graph, "scores", scores, DType::kFloat32);
  }

 private:
  Answer BestClasses(int top_k, const Seen& seen, std::span<const Tensor> results) const {
    RETURN_IF_ERROR(CheckFinite(seen, results[0]));
    const bool softmax = scoring_ == Scoring::kSoftmax;
    std::vector<float> scores;
    std::vector<int32_t> classes;
    std::vector<std::string> labels;
    const int64_t frames = std::ssize(seen.frames);
    for (int64_t frame = 0; frame < frames; ++frame) {
      const auto all = PartOf<float>(results[0], frame);
      const std::vector<int> best = BestOf(all, top_k);
      const auto weight = [&](float logit) { return std::exp(logit - all[best[0]]); };
      const double total =
          softmax ? std::transform_reduce(all.begin(), all.end(), 0.0, std::plus(), weight) : 1;
      for (const int index : best) {
        float score = all[index];
        if (softmax) score = static_cast<float>(weight(score) / total);
        if (scoring_ == Scoring::kSigmoid) score = 1 / (1 + std::exp(-score));
        scores.push_back(score);
        classes.push_back(index);
        labels.push_back(LabelOf(labels_, index));
      }
    }
    const Dims shape = seen.has_batch_axis ? Dims{frames, top_k} : Dims{top_k};
    return std::vector{ToWire("scores", DType::kFloat32, shape, scores),
                       ToWire("classes", DType::kInt32, shape, classes),
                       ToWire("labels", shape, labels)};
  }

  int classes_;
  int top_k_;
  Scoring scoring_;
  Labels labels_;
};

bool AreProbabilities(std::span<const float> scores) {
  return std::ranges::all_of(scores, [](float score) { return score >= 0; }) &&
         std::abs(std::accumulate(scores.begin(), scores.end(), 0.0) - 1) < 0.01;
}

// As a network does whose classes do not exclude one another.
bool EndsInSigmoid(const Trial& trial) {
  const graph::Node* last = trial.graph.producer(OriginOf(trial.graph, trial.first_output));
  const auto* op = last == nullptr ? nullptr : graph::As<Elementwise>(last->action);
  return op != nullptr && op->activation.kind == Activation::Kind::kSigmoid;
}

MadeAnswerer MakeClassifier(const Settings& settings, const Trial& trial) {
  const settings::Classify& spec = settings.values.classify();
  RETURN_IF_ERROR(CheckRange("top_k", spec.top_k(), 1, INT32_MAX));
  const TensorType& type = trial.outputs.front().type();
  const auto is_long = [](int64_t size) { return size > 1; };
  if (type.rank() < 2 || !IsFloat(type.dtype()) ||
      std::ranges::count_if(std::span(type.shape()).subspan(1), is_long) > 1) {
    return Invalid("the network's first output is ", ToString(type),
                   "; a classifier's must be floats [N, classes]");
  }
  const auto classes = static_cast<int>(type.elements() / type.dim(0));
  RETURN_IF_ERROR(CheckLabelCount(settings.labels, classes));
  const std::vector<float> scores = trial.outputs.front().ToFloats();
  // Softmax would make a lone score 1, whatever the frame.
  const bool gives_logits =
      classes > 1 &&
      (EndsInLinearLayer(trial) ||
       (!EndsInSigmoid(trial) && !AreProbabilities(std::span(scores).first(classes))));
  if (spec.softmax() && spec.sigmoid()) return Invalid("give either softmax or sigmoid, not both");
  Scoring scoring = Scoring::kAsGiven;
  if (spec.has_softmax() ? spec.softmax() : gives_logits) scoring = Scoring::kSoftmax;
  if (spec.sigmoid()) scoring = Scoring::kSigmoid;
  return std::make_unique<Classifier>(classes, spec.top_k(), scoring, settings.labels);
}

}  // namespace

AnswerKind ClassAnswers() {
  return {.task = "classify",
          .make = MakeClassifier,
          .parameters = {{"top_k", "a frame that is sent to a classifier", {"k"}}}};
}

}  // namespace convlane::models
