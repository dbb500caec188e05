#include "server/models/tensor_entry.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/status/status_macros.h"
#include "kernels/ops/key.h"
#include "server/models/network_job.h"
#include "server/request/parameters.h"
#include "server/request/tensors.h"
#include "text/quoted.h"
#include "text/suggestion.h"

namespace convlane::models {
namespace {

constexpr int64_t kMaxClassifications = 1 << 20;

struct GraphInput {
  TensorType type;
  std::optional<Tensor> constant;
};

// With `items` above 0, that is the size of each input's axis 0.
absl::StatusOr<graph::Graph> MakeGraph(const onnx::Model& model,
                                       const std::vector<GraphInput>& inputs, int items) {
  graph::Graph graph;
  std::vector<graph::Value> values;
  for (size_t i = 0; i < inputs.size(); ++i) {
    Dims shape = inputs[i].type.shape();
    if (items > 0) shape[0] = items;
    ASSIGN_OR_RETURN(const TensorType type, TensorType::Make(inputs[i].type.dtype(), shape));
    values.push_back(inputs[i].constant ? graph.AddConstant(*inputs[i].constant)
                                        : graph.AddInput(model.inputs()[i].name, type));
  }
  std::vector<onnx::Check> checks;
  std::vector<onnx::OutputSize> sizes;
  ASSIGN_OR_RETURN(const std::vector<graph::Value> outputs,
                   model.AddTo(graph, values, &checks, &sizes));
  for (size_t i = 0; i < outputs.size(); ++i) {
    ASSIGN_OR_RETURN(const graph::Value output,
                     graph.Converted(outputs[i], model.outputs()[i].dtype));
    graph.AddOutput(model.outputs()[i].name, output);
  }
  onnx::AddCheckOutputs(graph, checks);
  RETURN_IF_ERROR(onnx::AddSizeOutputs(graph, sizes));
  return graph;
}

// Triton's classification extension.
absl::StatusOr<WireTensor> Classified(const std::string& name, const Tensor& result, int64_t k,
                                      bool is_batched, const Labels& labels) {
  const int64_t rows = is_batched ? result.shape()[0] : 1;
  const int64_t classes = result.type().elements() / rows;
  k = std::min(k, classes);
  RETURN_IF_ERROR(CheckRange("classification times the batch", k * rows, 0, kMaxClassifications));
  std::vector<std::string> texts;
  const auto describe = [&]<class T>(const std::vector<T>& values) {
    for (int64_t row = 0; row < rows; ++row) {
      const auto scores = std::span(values).subspan(row * classes, classes);
      for (const int index : BestOf(scores, k)) {
        std::string& text =
            texts.emplace_back(absl::StrCat(std::to_string(scores[index]), ":", index));
        if (index < std::ssize(labels)) absl::StrAppend(&text, ":", labels[index]);
      }
    }
  };
  IsFloat(result.dtype()) ? describe(result.ToFloats()) : describe(result.ToInts());
  return ToWire(name, is_batched ? Dims{rows, k} : Dims{k}, texts);
}

}  // namespace

class TensorEntry::Job : public NetworkJob {
 public:
  struct Output {
    int index;  // In the signature.
    int64_t classification;
  };

  Job(const TensorEntry& entry, std::shared_ptr<device::Batcher> batcher, std::vector<Input> inputs,
      std::vector<Output> outputs)
      : NetworkJob(entry.shared_from_this(), entry.batchers_, std::move(batcher),
                   entry.merges_requests_ ? static_cast<int>(inputs[0].type.dim(0)) : 1),
        entry_(entry),
        inputs_(std::move(inputs)),
        outputs_(std::move(outputs)) {}

 private:
  absl::Status Upload(device::BatchInputs& batch, int first_item) override {
    auto port = batch.plan().inputs().begin();
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (entry_.network_->model().inputs()[i].must_be_constant) continue;
      const int64_t offset = inputs_[i].type.bytes() / items() * first_item;
      RETURN_IF_ERROR(batch.transfer().Upload(inputs_[i].data, port++->address + offset));
    }
    return absl::OkStatus();
  }

  Answer MakeAnswer(std::span<const Tensor> results) override {
    const Signature& signature = entry_.signature();
    const std::vector<Tensor> outputs = onnx::TrimToSizes(entry_.network_->model(), results);
    std::vector<WireTensor> answer;
    for (const auto& [index, classification] : outputs_) {
      const TensorSpec& spec = signature.outputs[index];
      const Ports::Link& link = entry_.ports_.outputs[index];
      Tensor result = outputs[link.index];
      if (link.reshape) {
        if (!ShapesAgree(result.shape(), *link.reshape)) {
          return Invalid("output ", Quoted(spec.name), " came out as ", ToString(result.shape()),
                         "; the settings reshape ", ToString(*link.reshape));
        }
        result = result.Reshaped(Refitted(result.shape(), *link.reshape, spec.shape));
      }
      if (classification == 0) {
        answer.push_back(ToWire(spec.name, result));
        continue;
      }
      ASSIGN_OR_RETURN(answer.emplace_back(),
                       Classified(spec.name, result, classification, signature.max_batch_size > 0,
                                  entry_.labels_[index]));
    }
    return answer;
  }

  const TensorEntry& entry_;
  std::vector<Input> inputs_;
  std::vector<Output> outputs_;
};

TensorEntry::TensorEntry(std::shared_ptr<const Network> network, Ports ports,
                         const Settings& settings)
    : network_(std::move(network)),
      ports_(std::move(ports)),
      merges_requests_(
          signature().max_batch_size > 0 && network_->model().batchable().ok() &&
          std::ranges::none_of(network_->model().inputs(), &onnx::Port::must_be_constant)) {
  for (const TensorSpec& output : signature().outputs) {
    if (const auto own = settings.output_labels.find(output.name);
        own != settings.output_labels.end()) {
      labels_.push_back(own->second);
    } else {
      labels_.push_back(settings.output_labels.empty() ? settings.labels : Labels());
    }
  }
}

absl::StatusOr<std::unique_ptr<InferJob>> TensorEntry::NewJob(Request request,
                                                              const Backend& backend) const {
  ASSIGN_OR_RETURN(std::vector<Input> inputs, CheckInputs(std::move(request.inputs)));
  RETURN_IF_ERROR(RefuseOtherParameters(ParameterReader(request.parameters)));
  ASSIGN_OR_RETURN(const std::vector<int> indices,
                   FindOutputs(request.outputs, signature().outputs));
  std::vector<Job::Output> outputs;
  for (size_t i = 0; i < indices.size(); ++i) {
    const int64_t k = request.outputs.empty() ? 0 : request.outputs[i].classification;
    if (k < 0) return Invalid("classification is ", k, "; it must be above 0");
    outputs.push_back({indices[i], k});
  }
  // Timing kernels for each shape that a client thinks of would take the device from the others.
  std::shared_ptr<device::Batcher> batcher =
      BatcherFor(inputs, backend, KindOf(inputs), /*tune=*/false);
  return std::make_unique<Job>(*this, std::move(batcher), std::move(inputs), std::move(outputs));
}

absl::StatusOr<std::shared_ptr<device::Batcher>> TensorEntry::TypicalBatcher(
    const Backend& backend, int64_t open_size) const {
  std::vector<Input> inputs;
  for (const Ports::Link& link : ports_.inputs) {
    const onnx::Port& port = network_->model().inputs()[link.index];
    if (port.must_be_constant) return nullptr;
    Dims shape = link.reshape.value_or(ports_.InputNamed(port.name).shape);
    if (!shape.empty() && shape[0] == onnx::kDynamic) shape[0] = 1;
    std::ranges::replace(shape, onnx::kDynamic, open_size);
    ASSIGN_OR_RETURN(const TensorType type, TensorType::Make(port.dtype, shape));
    inputs.push_back({type});
  }
  return BatcherFor(inputs, backend, KindOf(inputs), /*tune=*/true);
}

absl::StatusOr<std::vector<Tensor>> TensorEntry::Run(std::span<const Tensor> inputs,
                                                     const Backend& backend) const {
  std::vector<Input> types;
  for (const Tensor& input : inputs) types.push_back({input.type()});
  absl::StatusOr<std::vector<Tensor>> outputs;
  RETURN_IF_ERROR(
      BatcherFor(types, backend, SizeKind::kOwn, /*tune=*/true)->WithPlan([&](engine::Plan& plan) {
        outputs = plan.Run(inputs);
        return outputs.status();
      }));
  outputs->erase(outputs->begin() + std::ssize(network_->model().outputs()), outputs->end());
  return outputs;
}

absl::StatusOr<std::vector<TensorEntry::Input>> TensorEntry::CheckInputs(
    std::vector<WireTensor> given) const {
  const std::vector<TensorSpec>& specs = signature().inputs;
  for (const WireTensor& input : given) {
    if (std::ranges::count(specs, input.name, &TensorSpec::name) > 0) continue;
    return Invalid("there is no input ", Quoted(input.name), DidYouMean(input.name, NamesOf(specs)),
                   "; the network takes ", ListNames(NamesOf(specs)));
  }
  std::vector<Input> inputs;
  for (const Ports::Link& link : ports_.inputs) {
    const onnx::Port& port = network_->model().inputs()[link.index];
    const TensorSpec& spec = ports_.InputNamed(port.name);
    const auto refuse = [&](const auto&... pieces) {
      return Invalid("input ", Quoted(spec.name), pieces...);
    };
    const auto count = std::ranges::count(given, spec.name, &WireTensor::name);
    if (count == 0 && port.default_value) {
      inputs.push_back({port.default_value->type(), ToCord(*port.default_value)});
      continue;
    }
    if (count != 1) return refuse(count == 0 ? " is missing" : " is given more than once");
    WireTensor& input = *std::ranges::find(given, spec.name, &WireTensor::name);
    if (input.datatype != spec.datatype) {
      return refuse(" has the datatype ", Quoted(input.datatype), "; it must be ", spec.datatype);
    }
    // Triton adds an axis to a scalar, but a client that goes by the ONNX file may leave it out.
    if (link.reshape && input.shape.size() <= 1 && ShapesAgree(input.shape, *link.reshape)) {
      input.shape = Refitted(input.shape, *link.reshape, spec.shape);
    }
    if (!ShapesAgree(input.shape, spec.shape)) {
      return refuse(" has the shape ", ToString(input.shape), "; it must be ",
                    ToString(spec.shape));
    }
    ASSIGN_OR_RETURN(TensorType type, CheckedType(input, port.dtype));
    if (const int most = signature().max_batch_size; most > 0) {
      if (type.dim(0) > most) {
        return refuse(" has a batch of ", type.dim(0), "; max_batch_size is ", most);
      }
      if (!inputs.empty() && type.dim(0) != inputs[0].type.dim(0)) {
        return refuse(" has a batch of ", type.dim(0), "; that of ",
                      Quoted(network_->model().inputs()[0].name), " is ", inputs[0].type.dim(0));
      }
    }
    if (port.must_be_constant && type.bytes() > kMaxConstantInputBytes) {
      return refuse(" holds weights of ", type.bytes(), " bytes; over ", kMaxConstantInputBytes,
                    " they must be stored in the model");
    }
    if (link.reshape) {
      ASSIGN_OR_RETURN(
          type, TensorType::Make(port.dtype, Refitted(input.shape, spec.shape, *link.reshape)));
    }
    inputs.push_back({std::move(type), std::move(input.data)});
  }
  return inputs;
}

SizeKind TensorEntry::KindOf(const std::vector<Input>& inputs) const {
  int64_t most_pixels = 1;
  bool values_decide = false;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Ports::Link& link = ports_.inputs[i];
    const Dims& given = link.reshape ? *link.reshape : signature().inputs[link.index].shape;
    int64_t pixels = 1;
    for (size_t axis = merges_requests_ ? 1 : 0; axis < given.size(); ++axis) {
      if (given[axis] == onnx::kDynamic) pixels *= inputs[i].type.shape()[axis];
    }
    most_pixels = std::max(most_pixels, pixels);
    values_decide |= network_->model().inputs()[i].must_be_constant;
  }
  return most_pixels == 1 && !values_decide ? SizeKind::kOwn : KindOfOpenSize(most_pixels);
}

std::shared_ptr<device::Batcher> TensorEntry::BatcherFor(const std::vector<Input>& inputs,
                                                         const Backend& backend, SizeKind kind,
                                                         bool tune) const {
  const std::vector<onnx::Port>& ports = network_->model().inputs();
  std::string key;
  for (size_t i = 0; i < inputs.size(); ++i) {
    AppendToKey(key, std::span(inputs[i].type.shape()).subspan(merges_requests_ ? 1 : 0));
    if (ports[i].must_be_constant) absl::AppendCordToString(inputs[i].data, &key);
  }
  return batchers_.Get(backend, std::move(key), [&] {
    device::Batcher::Spec spec{.backend = &backend,
                               .max_batch = merges_requests_ ? signature().max_batch_size : 0,
                               .keeps_first_plan = tune};
    std::vector<GraphInput> graph_inputs;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const TensorType& type = inputs[i].type;
      GraphInput& input = graph_inputs.emplace_back(type);
      if (ports[i].must_be_constant) {
        CopyCord(inputs[i].data, input.constant.emplace(type).mutable_bytes().data());
      }
      if (merges_requests_) spec.item_pixels += type.elements() / type.dim(0) / 3;
    }
    const auto make_graph = [&model = network_->model(), graph_inputs,
                             merges = merges_requests_](int items) {
      return MakeGraph(model, graph_inputs, merges ? items : 0);
    };
    spec.build_plan = network_->PlanBuilder(make_graph, backend, kind, tune);
    return spec;
  });
}

}  // namespace convlane::models
