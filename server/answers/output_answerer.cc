// Answers a frame with the network's own outputs.

#include <functional>
#include <utility>

#include "absl/status/status_macros.h"
#include "server/answers/kinds.h"
#include "server/request/tensors.h"

namespace convlane::models {
namespace {

class OutputAnswerer : public Answerer {
 public:
  OutputAnswerer(std::vector<onnx::Port> ports, int64_t own_batch)
      : ports_(std::move(ports)), own_batch_(own_batch) {}

  std::string Describe() const override { return "the network's own"; }
  std::vector<TensorSpec> outputs() const override {
    std::vector<TensorSpec> specs;
    for (const onnx::Port& port : ports_) {
      specs.push_back({port.name, std::string(ToString(port.dtype)), port.shape});
    }
    return specs;
  }
  bool needs_batch_axis() const override { return false; }

  absl::Status AddOutputs(graph::Graph& graph, graph::Value /*table*/,
                          const PrepareFrame& /*input*/,
                          std::span<const graph::Value> network_outputs) const override {
    for (size_t i = 0; i < ports_.size(); ++i) {
      RETURN_IF_ERROR(AddOutputAs(graph, ports_[i].name, network_outputs[i], ports_[i].dtype));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Question> Ask(ParameterReader& /*parameters*/) const override {
    return Question{.answer = std::bind_front(&OutputAnswerer::Outputs, this)};
  }

 private:
  Answer Outputs(const Seen& seen, std::span<const Tensor> results) const {
    const int64_t frames = std::ssize(seen.frames);
    std::vector<WireTensor> outputs;
    for (size_t i = 0; i < ports_.size(); ++i) {
      WireTensor& output = outputs.emplace_back(ToWire(ports_[i].name, results[i]));
      if (own_batch_ <= frames || output.shape.empty() || output.shape[0] != own_batch_) continue;
      // The network takes no smaller batch, so empty frames filled it.
      output.shape[0] = frames;
      output.data.RemoveSuffix(output.data.size() / own_batch_ * (own_batch_ - frames));
    }
    return outputs;
  }

  std::vector<onnx::Port> ports_;
  int64_t own_batch_;  // As it was exported, or 1.
};

MadeAnswerer MakeOutputAnswerer(const Settings& /*settings*/, const Trial& trial) {
  std::vector<onnx::Port> ports;
  const int64_t own_batch = trial.graph.type(trial.graph.inputs().front().value).dim(0);
  for (size_t i = 0; i < trial.outputs.size(); ++i) {
    Dims shape = trial.declared_shapes[i];
    const Dims& tried = trial.outputs[i].shape();
    if (shape.size() != tried.size()) shape.assign(tried.size(), onnx::kDynamic);
    if (!tried.empty() && tried[0] == own_batch) shape[0] = onnx::kDynamic;
    ports.push_back({trial.names[i], trial.outputs[i].dtype(), std::move(shape)});
  }
  return std::make_unique<OutputAnswerer>(std::move(ports), own_batch);
}

}  // namespace

AnswerKind OutputAnswers() { return {.task = "outputs", .make = MakeOutputAnswerer}; }

}  // namespace convlane::models
