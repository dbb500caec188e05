#include "server/onnx/model.h"

#include <algorithm>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_join.h"
#include "kernels/ops/view.h"
#include "server/graph/batch.h"
#include "server/graph/batch_check.h"
#include "server/onnx/lower.h"
#include "server/onnx/source.h"

namespace convlane::onnx {
namespace {

using graph::Graph;
using graph::Value;

// What a load tries for the sizes that a model leaves open.
constexpr int64_t kTrialSides[] = {224, 256, 64};
constexpr int64_t kTrialBatches[] = {2, 32};

std::string Describe(const Port& port) {
  const auto size = [](std::string* out, int64_t each) {
    absl::StrAppend(out, each == kDynamic ? "any" : absl::StrCat(each));
  };
  return absl::StrCat(ToString(port.dtype), " [", absl::StrJoin(port.shape, ", ", size), "]");
}

// The model alone, in a graph of its own. Any `checks` are its last outputs.
absl::StatusOr<Graph> Alone(const Source& source, std::span<const TensorType> types,
                            std::vector<Check>* checks = nullptr,
                            std::vector<OutputSize>* sizes = nullptr) {
  Graph graph;
  std::vector<Value> inputs;
  for (size_t i = 0; i < types.size(); ++i) {
    inputs.push_back(graph.AddInput(source.inputs[i].name, types[i]));
  }
  ASSIGN_OR_RETURN(const std::vector<Value> outputs, Lower(source, graph, inputs, checks, sizes));
  for (size_t i = 0; i < outputs.size(); ++i) graph.AddOutput(source.outputs[i].name, outputs[i]);
  if (checks != nullptr) AddCheckOutputs(graph, *checks);
  return graph;
}

absl::StatusOr<Graph> Trial(const Source& source, int64_t frames, int64_t side,
                            std::vector<OutputSize>& sizes) {
  std::vector<TensorType> types;
  for (const Port& port : source.inputs) {
    Dims shape = port.shape;
    if (!shape.empty() && shape[0] == kDynamic) shape[0] = frames;
    if (shape.size() == 4 && std::count(shape.begin() + 1, shape.end(), kDynamic) == 3) {
      shape[1] = 3;  // Colours.
    }
    std::ranges::replace(shape, kDynamic, side);
    ASSIGN_OR_RETURN(const TensorType type, TensorType::Make(port.dtype, shape));
    types.push_back(type);
  }
  sizes.clear();
  return Alone(source, types, nullptr, &sizes);
}

// Opens each size of `outputs` that differs in `other`. Where there is no other to go by, those
// that the file does not state.
void OpenSizesThatVary(const Source& source, const absl::StatusOr<Graph>& other,
                       std::vector<Port>& outputs) {
  for (size_t i = 0; i < outputs.size(); ++i) {
    Dims& shape = outputs[i].shape;
    const Dims& seen =
        other.ok() ? other->type(other->outputs()[i].value).shape() : source.outputs[i].shape;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (seen.size() != shape.size() || seen[axis] != shape[axis]) shape[axis] = kDynamic;
    }
  }
}

absl::Status CheckBatchAxis(std::span<const Port> inputs) {
  if (inputs.empty()) return Invalid("the model has no inputs");
  for (const Port& port : inputs) {
    if (port.shape.size() < 2 || (port.shape[0] != 1 && port.shape[0] != kDynamic)) {
      return Invalid("the input ", Quoted(port.name), ", ", Describe(port),
                     ", has no batch axis of size 1 or of any size");
    }
    if (port.shape[0] != inputs[0].shape[0]) return Invalid("the inputs' batch axes differ");
  }
  return absl::OkStatus();
}

absl::Status TryBatching(const Graph& single) {
  Graph graph;
  std::vector<Value> inputs;
  for (const Graph::Port& port : single.inputs()) {
    Dims shape = single.type(port.value).shape();
    shape[0] = 2;
    ASSIGN_OR_RETURN(const TensorType type,
                     TensorType::Make(single.type(port.value).dtype(), shape));
    inputs.push_back(graph.AddInput(port.name, type));
  }
  return AddBatched(single, 2, graph, inputs).status();
}

}  // namespace

absl::StatusOr<Model> Model::Load(const std::filesystem::path& path,
                                  const FileObserver& before_reading) {
  ASSIGN_OR_RETURN(Source source, ReadSource(path, before_reading));
  RETURN_IF_ERROR(CheckSupport(source));
  return Of(std::move(source));
}

absl::StatusOr<Model> Model::WithOptionalInputs(std::span<const std::string> names) const {
  std::optional<Source> changed;
  for (Port port : source_->listed_initializers) {
    if (std::ranges::count(names, port.name) == 0) continue;
    if (!changed) changed = *source_;
    const auto initializer = changed->body.initializers.extract(port.name);
    if (!initializer) continue;  // No output needs it.
    port.default_value = *initializer.mapped();
    if (port.default_value->dtype() != port.dtype) {
      return Invalid("the input ", Quoted(port.name), " and its initializer differ in type");
    }
    changed->body.free_names.push_back(port.name);
    changed->inputs.push_back(std::move(port));
  }
  return changed ? Of(*std::move(changed)) : *this;
}

absl::StatusOr<Model> Model::Of(Source source) {
  Model model;
  model.inputs_ = source.inputs;
  model.outputs_ = source.outputs;
  const std::set<std::string> constants = NeededConstants(source);
  for (Port& port : model.inputs_) port.must_be_constant = constants.contains(port.name);
  for (const std::string& name : source.body.free_names) {
    if (std::ranges::count(source.inputs, name, &Port::name) == 1) continue;
    return Invalid("the value ", Quoted(name), " must be defined once, by an input or a node");
  }
  model.source_ = std::make_shared<const Source>(std::move(source));
  RETURN_IF_ERROR(model.Probe());
  return model;
}

// Lowers the model for trial: for its errors, its true outputs, and whether it can be batched.
absl::Status Model::Probe() {
  if (std::ranges::any_of(inputs_, &Port::must_be_constant)) {
    batchable_ = Invalid("an input decides the plan");
    return absl::OkStatus();
  }
  const auto open_batch = [](const Port& port) {
    return !port.shape.empty() && port.shape[0] == kDynamic;
  };
  const bool open_sides = std::ranges::any_of(inputs_, [&](const Port& port) {
    return std::ranges::count(port.shape, kDynamic) > (open_batch(port) ? 1 : 0);
  });
  const bool open_frames = std::ranges::any_of(inputs_, open_batch);

  absl::StatusOr<Graph> single;
  std::vector<OutputSize> sizes;
  int64_t side = 0;
  for (const int64_t each : kTrialSides) {
    side = each;
    single = Trial(*source_, 1, side, sizes);
    if (single.ok() || !open_sides) break;
  }
  if (!single.ok()) {
    // With open sizes, the fault may lie in the ones that were tried.
    if (!open_sides || absl::IsUnimplemented(single.status())) return single.status();
    batchable_ = About("no trial size fits the model", single.status());
    return absl::OkStatus();
  }

  for (size_t i = 0; i < outputs_.size(); ++i) {
    const TensorType& type = single->type(single->outputs()[i].value);
    outputs_[i].dtype = type.dtype();
    outputs_[i].shape = type.shape();
  }
  batchable_ =
      sizes.empty() ? CheckBatchAxis(inputs_) : Invalid("an output's size depends on values");
  for (const OutputSize& size : sizes) outputs_[size.output].shape[size.axis] = kDynamic;
  if (open_sides) OpenSizesThatVary(*source_, Trial(*source_, 1, 2 * side, sizes), outputs_);
  if (batchable_.ok()) batchable_ = TryBatching(*single);
  if (!open_frames) return absl::OkStatus();
  for (const int64_t frames : kTrialBatches) {
    // This fails where the axis is declared open, but the nodes take only one frame.
    const absl::StatusOr<Graph> batch = Trial(*source_, frames, side, sizes);
    if (batch.ok() || frames == kTrialBatches[0]) OpenSizesThatVary(*source_, batch, outputs_);
    if (batch.ok() && batchable_.ok()) batchable_ = CheckFramesApart(*single, *batch, frames);
  }
  return absl::OkStatus();
}

const std::map<std::string, std::string>& Model::metadata() const { return source_->metadata; }

// Returns the number of frames, for a model that is batchable.
absl::StatusOr<int64_t> Model::CheckInputs(const Graph& graph,
                                           std::span<const Value> inputs) const {
  if (inputs.size() != inputs_.size()) {
    return Invalid("there are ", inputs.size(), " inputs; the model takes ", inputs_.size());
  }
  int64_t frames = 1;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const TensorType& type = graph.type(inputs[i]);
    Port port = inputs_[i];
    if (batchable_.ok()) {
      if (i == 0 && type.rank() > 0) frames = type.dim(0);
      port.shape[0] = i == 0 ? kDynamic : frames;
    }
    const auto fits = [](int64_t size, int64_t wanted) {
      return wanted == kDynamic || size == wanted;
    };
    if (!std::ranges::equal(type.shape(), port.shape, fits) ||
        (type.dtype() != port.dtype && !(IsFloat(type.dtype()) && IsFloat(port.dtype)))) {
      return Invalid("the input ", Quoted(port.name), " is ", ToString(type), "; it must be ",
                     Describe(port));
    }
  }
  return frames;
}

absl::StatusOr<std::vector<Value>> Model::AddTo(Graph& graph, std::span<const Value> inputs,
                                                std::vector<Check>* checks,
                                                std::vector<OutputSize>* sizes) const {
  ASSIGN_OR_RETURN(const int64_t frames, CheckInputs(graph, inputs));
  if (frames == 1) return Lower(*source_, graph, inputs, checks, sizes);
  if (frames == 0) return Invalid("the batch is empty");
  std::vector<TensorType> types;
  std::vector<TensorType> single_types;
  for (const Value input : inputs) {
    types.push_back(graph.type(input));
    single_types.push_back(View::Dense(types.back()).Sliced(0, 0, 1).type());
  }
  if (inputs_[0].shape[0] == kDynamic) {
    // No trial speaks for a size that it did not try.
    if (const absl::StatusOr<Graph> batch = Alone(*source_, types); batch.ok()) {
      ASSIGN_OR_RETURN(const Graph unchecked, Alone(*source_, single_types));
      RETURN_IF_ERROR(CheckFramesApart(unchecked, *batch, frames));
    }
  }
  ASSIGN_OR_RETURN(const Graph single, Alone(*source_, single_types, checks));
  ASSIGN_OR_RETURN(std::vector<Value> outputs, AddBatched(single, frames, graph, inputs));
  for (size_t i = outputs_.size(); i < outputs.size(); ++i) {
    (*checks)[i - outputs_.size()].failed = outputs[i];
  }
  outputs.resize(outputs_.size());
  return outputs;
}

}  // namespace convlane::onnx
