// What a frame is answered with: boxes, classes, text, a class map and so on.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "kernels/ops/vision/frame_row.h"
#include "kernels/ops/vision/prepare_frame.h"
#include "server/graph/graph.h"
#include "server/request/parameters.h"
#include "server/request/request.h"
#include "server/request/signature.h"
#include "server/settings/settings.h"

namespace convlane::models {

// One run of the network on a test picture. Settings are held against it, so that those that
// contradict the network are refused at load.
struct Trial {
  PrepareFrame prepare;
  bool channels_last = false;  // The network's input.
  std::vector<std::string> names;
  std::vector<Dims> declared_shapes;  // In the file, with -1 where a size is open.
  std::vector<Tensor> outputs;
  graph::Graph graph;  // The network alone, for what one picture cannot show.
  graph::Value first_output{};
};

// A request's frames as the network saw them. Each result has at least as many along axis 0.
struct Seen {
  std::vector<FrameRow> frames;
  bool has_batch_axis = false;
  int input_width = 0;
  int input_height = 0;
};

using Answer = absl::StatusOr<std::vector<WireTensor>>;

// Adds the graph's outputs, from the network's.
using Ending = std::function<absl::Status(graph::Graph&, std::span<const graph::Value>)>;

// What one request asks of an answerer, which outlives it.
struct Question {
  // Makes the reply's outputs, in the order of Answerer::outputs, from the graph's.
  absl::AnyInvocable<Answer(const Seen& seen, std::span<const Tensor> results) const> answer;
  std::vector<uint64_t> row_words;  // They follow each of its FrameRows in the frame table.
  // In place of Answerer::AddOutputs, for a request that needs more of the device than most do. The
  // answerer owns it, and it gets plans of its own.
  const Ending* ending = nullptr;
};

// Immutable.
class Answerer {
 public:
  virtual ~Answerer() = default;

  virtual std::string Describe() const = 0;             // "80 classes, YOLOX head"
  virtual std::vector<TensorSpec> outputs() const = 0;  // For a frame with no batch axis.
  virtual int row_words() const { return 0; }           // Of each Question.
  virtual bool needs_equal_frames() const { return false; }
  virtual bool needs_batch_axis() const { return true; }  // On the network's first output.

  // Adds what runs on the device after the network, and the graph's outputs.
  virtual absl::Status AddOutputs(graph::Graph& graph, graph::Value table,
                                  const PrepareFrame& input,
                                  std::span<const graph::Value> network_outputs) const = 0;
  virtual absl::StatusOr<Question> Ask(ParameterReader& parameters) const = 0;
};

using MadeAnswerer = absl::StatusOr<std::unique_ptr<const Answerer>>;

// A row of the table in kinds.cc.
struct AnswerKind {
  std::string_view task;  // Its field in the settings, and its name in a model's description.
  MadeAnswerer (*make)(const Settings& settings, const Trial& trial);
  std::vector<ParameterUse> parameters;  // Those that Ask may ask for.
};

// For the answerers' use.

std::string LabelOf(const Labels& labels, int index);  // Its number, if there are no labels.
absl::Status CheckLabelCount(const Labels& labels, int64_t classes);
absl::Status NonFinite(int64_t frame);
// Refuses the first of the request's frames whose part of `result`, which is FP32, is not finite.
absl::Status CheckFinite(const Seen& seen, const Tensor& result);
bool LieFromZeroToOne(const Tensor& values);
// The part of a result that belongs to one frame.
template <class T>
std::span<const T> PartOf(const Tensor& result, int64_t frame) {
  const int64_t size = result.type().elements() / result.type().dim(0);
  return result.values<T>().subspan(frame * size, size);
}
// `values` as `shape` for each frame, with the frames' axis only if the request had it.
WireTensor ForEachFrame(std::string name, const Seen& seen, const Tensor& values, Dims shape);
// The index of the output that the setting `output` names, or of the first if `name` is empty.
absl::StatusOr<int> OutputNamed(const Trial& trial, std::string_view name);
// Adds `value` to the graph's outputs as `dtype`.
absl::Status AddOutputAs(graph::Graph& graph, std::string name, graph::Value value, DType dtype);
// Adds two outputs: the index of the highest value along `axis`, as INT32, and that value as FP32.
// Gives the index.
absl::StatusOr<graph::Value> AddPeakOutputs(graph::Graph& graph, std::string_view name,
                                            graph::Value values, int axis);
// Goes back through reshapes, transposes and casts to floats, to where the numbers were computed.
graph::Value OriginOf(const graph::Graph& graph, graph::Value value);
// Whether the first output is that of a convolution or a product, with no activation after it. Such
// values are logits, whatever one picture gives.
bool EndsInLinearLayer(const Trial& trial);

}  // namespace convlane::models
