// Answers a frame with a vector of unit length.

#include <algorithm>
#include <cmath>
#include <functional>
#include <utility>

#include "absl/status/status_macros.h"
#include "server/answers/kinds.h"
#include "server/answers/pixel_answerer.h"
#include "text/quoted.h"

namespace convlane::models {
namespace {

using graph::Graph;
using graph::Value;
using Spec = settings::Embed;

// What transformers calls a whole picture's vector, the most finished first.
constexpr std::string_view kPooledOutputs[] = {"image_embeds", "pooler_output"};

struct Source {
  int output = 0;
  std::string name;
  int64_t length = 0;
  OutputLayout layout;                 // Of a feature map.
  Spec::Pooling pooling = Spec::AUTO;  // AUTO if the output is a vector already.
};

class Embedder : public Answerer {
 public:
  explicit Embedder(Source source) : source_(std::move(source)) {}

  std::string Describe() const override {
    static constexpr std::string_view kPoolings[] = {"", "the first token of ", "the mean of ",
                                                     "the maximum of "};
    return absl::StrCat(source_.length, " values, from ", kPoolings[source_.pooling],
                        Quoted(source_.name));
  }
  std::vector<TensorSpec> outputs() const override {
    return {{"embedding", "FP32", {source_.length}}};
  }

  absl::Status AddOutputs(Graph& graph, Value table, const PrepareFrame& /*input*/,
                          std::span<const Value> network_outputs) const override {
    ASSIGN_OR_RETURN(Value vector, Pooled(graph, network_outputs[source_.output]));
    ASSIGN_OR_RETURN(vector, graph.Reshaped(vector, {graph.type(table).dim(0), source_.length}));
    return AddOutputAs(graph, "embedding", vector, DType::kFloat32);
  }

  absl::StatusOr<Question> Ask(ParameterReader& /*parameters*/) const override {
    return Question{.answer = std::bind_front(&Embedder::UnitVectors, this)};
  }

 private:
  absl::StatusOr<Value> Pooled(Graph& graph, Value output) const {
    if (source_.pooling == Spec::AUTO) return output;
    if (source_.pooling == Spec::FIRST) return graph.Sliced(output, 1, 0, 1);
    Dims axes = {1};
    if (graph.type(output).rank() == 4)
      axes = source_.layout.channels_last ? Dims{1, 2} : Dims{2, 3};
    const Reduction reduction = source_.pooling == Spec::MAX ? Reduction::kMax : Reduction::kMean;
    return graph.Apply(Reduce{reduction, axes}, {output});
  }

  Answer UnitVectors(const Seen& seen, std::span<const Tensor> results) const {
    RETURN_IF_ERROR(CheckFinite(seen, results[0]));
    std::vector<float> units;
    for (int64_t frame = 0; frame < std::ssize(seen.frames); ++frame) {
      const std::span<const float> vector = PartOf<float>(results[0], frame);
      double squares = 0;
      for (const double value : vector) squares += value * value;
      const double scale = squares > 0 ? 1 / std::sqrt(squares) : 0;
      for (const double value : vector) units.push_back(static_cast<float>(value * scale));
    }
    return std::vector{ForEachFrame("embedding", seen, Tensor::Floats({std::ssize(units)}, units),
                                    {source_.length})};
  }

  Source source_;
};

std::string_view OutputFor(const Spec& spec, const Trial& trial) {
  // Whoever asks for pooling does not mean an output that is pooled already.
  if (spec.has_output() || spec.pooling() != Spec::AUTO) return spec.output();
  const auto* pooled = std::ranges::find_first_of(kPooledOutputs, trial.names);
  return pooled == std::end(kPooledOutputs) ? "" : *pooled;
}

MadeAnswerer MakeEmbedder(const Settings& settings, const Trial& trial) {
  const Spec& spec = settings.values.embed();
  RETURN_IF_ERROR(CheckRange("pooling", spec.pooling(), Spec::Pooling_MIN, Spec::Pooling_MAX));
  ASSIGN_OR_RETURN(const int output, OutputNamed(trial, OutputFor(spec, trial)));
  Source source{.output = output, .name = trial.names[output], .pooling = spec.pooling()};
  const TensorType& type = trial.outputs[output].type();
  const auto refuse = [&](std::string_view why) {
    return Invalid("the network's output ", Quoted(source.name), " is ", ToString(type), why);
  };
  if (type.rank() < 2 || type.rank() > 4 || !IsFloat(type.dtype())) {
    return refuse("; an embedding comes from floats: [N, D], [N, tokens, D] or a feature map");
  }
  if (type.rank() == 4) {
    if (source.pooling == Spec::FIRST) return refuse(", which has no first token");
    ASSIGN_OR_RETURN(source.layout, OutputLayout::Of(trial, output));
    source.length = source.layout.channels;
    if (source.pooling == Spec::AUTO) source.pooling = Spec::MEAN;
  } else if (type.rank() == 3 && type.dim(2) > 1) {
    source.length = type.dim(2);
    if (source.pooling == Spec::AUTO) source.pooling = Spec::FIRST;
  } else {
    if (source.pooling != Spec::AUTO) return refuse(", which leaves nothing for pooling to do");
    source.length = type.dim(1);
  }
  return std::make_unique<Embedder>(std::move(source));
}

}  // namespace

AnswerKind EmbeddingAnswers() { return {.task = "embed", .make = MakeEmbedder}; }

}  // namespace convlane::models
