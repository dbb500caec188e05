// What a frame is answered with: boxes, classes, a class map or a picture.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/ops/vision/frame_row.h"
#include "kernels/ops/vision/vision.h"
#include "server/graph/graph.h"
#include "server/models/model.h"
#include "server/models/parameters.h"
#include "server/models/request.h"
#include "server/models/settings.h"

namespace convlane::models {

// One run of the network on a test picture. Settings are held against it, so that those that
// contradict the network are refused at load.
struct Trial {
  PrepareFrame prepare;
  bool channels_last = false;  // The network's input.
  std::vector<std::string> names;
  std::vector<Tensor> outputs;
  graph::Graph graph;  // The network alone, for what one picture cannot show.
  graph::Value first_output{};
};

// What a request's parameters ask for.
struct Question {
  float score_threshold = 0;
  float iou_threshold = 0;
  std::vector<uint64_t> class_bits;
  int top_k = 0;
};

// A request's frames as the network saw them. Each result has at least as many along axis 0.
struct Seen {
  std::vector<FrameRow> frames;
  bool has_batch_axis = false;
  int input_width = 0;
  int input_height = 0;
};

// Immutable.
class Answerer {
 public:
  virtual ~Answerer() = default;

  virtual std::string_view task() const = 0;
  virtual std::string Describe() const = 0;             // "80 classes, YOLOX head"
  virtual std::vector<TensorSpec> outputs() const = 0;  // For a frame with no batch axis.
  virtual int table_classes() const { return 0; }       // As FrameRowWords takes them.
  virtual bool needs_equal_frames() const { return false; }

  virtual absl::StatusOr<Question> ReadQuestion(ParameterReader& /*parameters*/) const {
    return Question{};
  }
  // Adds what runs on the device after the network, and the graph's outputs.
  virtual absl::Status AddOutputs(graph::Graph& graph, graph::Value table,
                                  const PrepareFrame& input,
                                  std::span<const graph::Value> network_outputs) const = 0;
  // Those outputs, as the reply's, in the order of outputs().
  virtual absl::StatusOr<std::vector<WireTensor>> Answer(const Question& question, const Seen& seen,
                                                         std::span<const Tensor> results) const = 0;
};

using MadeAnswerer = absl::StatusOr<std::unique_ptr<const Answerer>>;

MadeAnswerer MakeDetector(const Settings& settings, const Trial& trial);
MadeAnswerer MakeClassifier(const Settings& settings, const Trial& trial);
MadeAnswerer MakeSegmenter(const Settings& settings, const Trial& trial);
MadeAnswerer MakeImageAnswerer(const Settings& settings, const Trial& trial);

// For the answerers' use.

std::string LabelOf(const Labels& labels, int index);  // Its number, if there are no labels.
absl::Status CheckLabelCount(const Labels& labels, int64_t classes);
absl::Status NonFinite(int64_t frame);
// Goes back through reshapes, transposes and casts to floats, to where the numbers were computed.
graph::Value OriginOf(const graph::Graph& graph, graph::Value value);
// One value for each channel, from a setting that may give none or one for all.
absl::StatusOr<std::vector<float>> PerChannel(std::string_view field, std::span<const float> values,
                                              int channels, float otherwise);

}  // namespace convlane::models
