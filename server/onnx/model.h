// An ONNX file, read once and then added to any number of graphs.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "kernels/ops/tensor.h"
#include "server/graph/graph.h"

namespace convlane::onnx {

inline constexpr int64_t kDynamic = -1;

// An input or an output. An initializer that the file also lists as an input is not one, unless
// WithOptionalInputs makes it so.
struct Port {
  std::string name;
  DType dtype = DType::kFloat32;
  Dims shape;  // kDynamic where the size is left open.
  // An input whose values decide the plan (weights, a shape, axes): AddTo needs a constant for it.
  bool must_be_constant = false;
  std::optional<Tensor> default_value;  // Of an optional input.
};

// A fault that shows only when the network runs, such as an index out of range. Its frame's results
// are then wrong.
struct Check {
  std::string problem;  // Names the node.
  graph::Value failed;  // BOOL [frames, 1], or [1, 1] if the model is not batchable.
};

// Call it once the graph has its other outputs.
void AddCheckOutputs(graph::Graph& graph, std::span<const Check> checks);
// For any output of such a graph, or some frames of it: an error if it is a check that failed.
absl::Status OutcomeOfCheck(std::string_view output_name, const Tensor& result);

// The size of an output's axis, where it depends on values. The graph's output has the most that it
// can be. A model with such an output is not batchable.
struct OutputSize {
  int output = 0;
  int axis = 0;
  graph::Value count{};  // INT64 [1, 1].
};

// Is told of each external-data file once, before it is opened, and also if it is missing.
using FileObserver = std::function<void(const std::filesystem::path&)>;

struct Source;

// Immutable and thread-safe. Copies, and the graphs that it was added to, share its weights.
class Model {
 public:
  // Reads the file and its external data. UNIMPLEMENTED lists every unsupported operator and
  // attribute with its nodes, one a line; a damaged file is INVALID_ARGUMENT.
  static absl::StatusOr<Model> Load(const std::filesystem::path& path,
                                    const FileObserver& before_reading = {});

  // The model with those of `names` as inputs that the file lists as such but gives a value.
  absl::StatusOr<Model> WithOptionalInputs(std::span<const std::string> names) const;

  const std::vector<Port>& inputs() const { return inputs_; }
  const std::vector<Port>& outputs() const { return outputs_; }
  const std::map<std::string, std::string>& metadata() const;

  // OK if axis 0 of every input and output counts frames that cannot affect one another;
  // otherwise the reason. If OK, that axis takes any size, even where the ports say 1, and each
  // frame gets the result that it gets alone. AddTo refuses a size at which the file would mean
  // otherwise.
  const absl::Status& batchable() const { return batchable_; }

  // Adds the network to `graph` and returns its outputs, both in the ports' order. Inputs have
  // their ports' shapes and types, except that FP32 and FP16 may stand for each other. After an
  // error, `graph` may hold part of the network. Without `checks`, nothing tells of their faults.
  // Without `sizes`, a model that has any is refused.
  absl::StatusOr<std::vector<graph::Value>> AddTo(graph::Graph& graph,
                                                  std::span<const graph::Value> inputs,
                                                  std::vector<Check>* checks = nullptr,
                                                  std::vector<OutputSize>* sizes = nullptr) const;

 private:
  Model() = default;
  static absl::StatusOr<Model> Of(Source source);
  absl::Status Probe();
  absl::StatusOr<int64_t> CheckInputs(const graph::Graph& graph,
                                      std::span<const graph::Value> inputs) const;

  std::shared_ptr<const Source> source_;
  std::vector<Port> inputs_;
  std::vector<Port> outputs_;
  absl::Status batchable_;
};

// Call it once the graph has the model's outputs, as its first, and no others but its checks.
absl::Status AddSizeOutputs(graph::Graph& graph, std::span<const OutputSize> sizes);
// The model's outputs at their sizes, from the results of such a graph whose checks have passed.
std::vector<Tensor> TrimToSizes(const Model& model, std::span<const Tensor> results);

// A file that holds one TensorProto, as the inputs and outputs of ONNX's backend tests do.
absl::StatusOr<Tensor> LoadTensor(const std::filesystem::path& path);

}  // namespace convlane::onnx
