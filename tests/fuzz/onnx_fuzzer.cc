// An ONNX file: loaded, added to a graph for one frame or several, compiled and, if small, run.
#include <algorithm>
#include <array>
#include <fstream>
#include <string>
#include <vector>

#include "absl/log/check.h"
#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "onnx/onnx_pb.h"
#include "server/engine/plan.h"
#include "server/onnx/model.h"
#include "server/onnx/operator.h"
#include "tests/fuzz/mutator.h"
#include "tests/graph/support/check.h"

namespace convlane::test {
namespace {

using ::onnx::AttributeProto;
using ::onnx::GraphProto;
using ::onnx::ModelProto;
using ::onnx::NodeProto;
using ::onnx::TensorProto;

absl::StatusOr<graph::Graph> GraphOf(const onnx::Model& model, int64_t frames) {
  constexpr int64_t kSide = 8;
  graph::Graph graph;
  std::vector<graph::Value> inputs;
  for (const onnx::Port& port : model.inputs()) {
    Dims shape = port.shape;
    if (model.batchable().ok()) shape[0] = frames;
    std::ranges::replace(shape, onnx::kDynamic, kSide);
    ASSIGN_OR_RETURN(const TensorType type, TensorType::Make(port.dtype, shape));
    inputs.push_back(graph.AddInput(port.name, type));
  }
  std::vector<onnx::Check> checks;
  std::vector<onnx::OutputSize> sizes;
  ASSIGN_OR_RETURN(const std::vector<graph::Value> outputs,
                   model.AddTo(graph, inputs, &checks, &sizes));
  for (const graph::Value output : outputs) graph.AddOutput("y", output);
  onnx::AddCheckOutputs(graph, checks);
  RETURN_IF_ERROR(onnx::AddSizeOutputs(graph, sizes));
  return graph;
}

bool HasEmptyPort(const graph::Graph& graph) {
  const auto empty = [&](const auto& port) { return graph.type(port.value).elements() == 0; };
  return std::ranges::any_of(graph.inputs(), empty) || std::ranges::any_of(graph.outputs(), empty);
}

bool IsSmall(const Program& program) {
  double cost = 0;
  for (const Buffer& buffer : program.buffers) cost += static_cast<double>(buffer.bytes) / 4;
  for (const Step& step : program.steps) {
    std::vector<TensorType> types;
    for (const Operand& input : step.inputs()) {
      cost += static_cast<double>(types.emplace_back(input.view.type()).elements());
    }
    cost += static_cast<double>(OperationCount(step.op(), types)) / 100;
  }
  return cost < 5000;
}

void Run(Program program) {
  std::vector<Tensor> inputs;
  for (const Program::Port& port : program.inputs) {
    std::ranges::fill(inputs.emplace_back(port.operand.view.type()).mutable_bytes(), std::byte{1});
  }
  const auto plan = engine::Plan::Build(std::move(program), CpuBackend());
  CHECK(!absl::IsInternal(plan.status())) << plan.status();
  if (plan.ok()) CHECK_OK((*plan)->Run(inputs).status());
}

// Adds operators as their rows describe them, which changes to single fields would never do.
class Grower {
 public:
  Grower(Mutator& mutator, GraphProto& graph) : mutator_(mutator), graph_(graph) {
    for (const auto& input : graph.input()) values_.push_back(input.name());
    for (const auto& node : graph.node()) {
      values_.insert(values_.end(), node.output().begin(), node.output().end());
    }
    if (values_.empty()) values_.emplace_back();
  }

  void AddNode() {
    const onnx::Operator& row = *mutator_.Pick(onnx::AllOperators());
    NodeProto node;
    node.set_op_type(row.name);
    bool optional = false;
    for (const char role : row.inputs) {
      optional |= role == '|';
      if (role != '|') node.add_input(optional && mutator_.OneIn(2) ? "" : InputFor(role));
    }
    for (const std::string_view word : absl::StrSplit(row.attributes, ' ', absl::SkipEmpty())) {
      if (mutator_.OneIn(2)) AddAttribute(absl::StrSplit(word, ':'), *node.add_attribute());
    }
    for (int left = mutator_.Below(std::min(row.outputs, 3)); left >= 0; --left) {
      graph_.add_output()->set_name(*node.add_output() = NewName());
    }
    // In the place of a value, or else as a further output.
    if (graph_.node_size() > 0 && mutator_.OneIn(2)) {
      auto& inputs = *mutator_.Pick(*graph_.mutable_node()).mutable_input();
      if (!inputs.empty() && !node.input().empty()) {
        node.set_input(0, std::exchange(mutator_.Pick(inputs), node.output(0)));
      }
    }
    *graph_.add_node() = node;
  }

 private:
  std::string NewName() { return absl::StrCat("n", mutator_.Below(1 << 20)); }
  int Length() { return mutator_.Pick(std::array{0, 1, 1, 1, 2, 2, 3, 4, 4, 8}); }

  std::string InputFor(char role) {
    if (role != 'k' && role != 'w' && !mutator_.OneIn(3)) return mutator_.Pick(values_);
    TensorProto& tensor = *graph_.add_initializer();
    Fill(tensor, role == 'k' ? mutator_.OneIn(4) : !mutator_.OneIn(3), role == 'k' ? 2 : 5);
    return tensor.name();
  }

  void Fill(TensorProto& tensor, bool floats, int ranks) {
    tensor.set_name(NewName());
    tensor.set_data_type(floats ? TensorProto::FLOAT : TensorProto::INT64);
    for (int axes = mutator_.Below(ranks); axes > 0; --axes) tensor.add_dims(Length());
    for (int64_t left = Product(tensor.dims()); left > 0; --left) {
      if (floats) tensor.add_float_data(static_cast<float>(mutator_.Real()));
      if (!floats) tensor.add_int64_data(mutator_.Integer());
    }
  }

  void AddAttribute(const std::pair<std::string, std::string>& word, AttributeProto& attribute) {
    const auto& [name, kind] = word;
    attribute.set_name(name);
    AttributeProto::AttributeType type = AttributeProto::STRING;
    if (!AttributeProto::AttributeType_Parse(absl::AsciiStrToUpper(kind), &type)) {
      const std::string choice = mutator_.Pick(std::vector<std::string>(absl::StrSplit(kind, '|')));
      type = choice[0] <= '9' ? AttributeProto::INT : AttributeProto::STRING;
      type == AttributeProto::INT ? attribute.set_i(choice[0] - '0') : attribute.set_s(choice);
    } else if (type == AttributeProto::INT) {
      attribute.set_i(mutator_.Integer());
    } else if (type == AttributeProto::FLOAT) {
      attribute.set_f(static_cast<float>(mutator_.Real()));
    } else if (type == AttributeProto::TENSOR) {
      Fill(*attribute.mutable_t(), mutator_.OneIn(2), 2);
    }
    attribute.set_type(type);
    for (int left = Length(); left > 0; --left) {
      if (type == AttributeProto::INTS) attribute.add_ints(mutator_.Integer(2));
      if (type == AttributeProto::FLOATS) attribute.add_floats(static_cast<float>(mutator_.Real()));
    }
  }

  Mutator& mutator_;
  GraphProto& graph_;
  std::vector<std::string> values_;
};

void FitWeights(GraphProto& graph) {
  for (TensorProto& tensor : *graph.mutable_initializer()) {
    const absl::StatusOr<DType> dtype = onnx::DTypeOf(tensor.data_type());
    if (!dtype.ok() || !tensor.has_raw_data()) continue;
    FitData(tensor.dims(), SizeOf(*dtype), *tensor.mutable_raw_data());
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  std::ofstream("models/fuzzed.onnx", std::ios::binary) << AsText(data, size);
  const absl::StatusOr<onnx::Model> model = onnx::Model::Load("models/fuzzed.onnx");
  if (!model.ok()) return 0;

  // Most changes alter the size, and so try other choices.
  const absl::StatusOr<graph::Graph> graph = GraphOf(*model, size % 2 == 0 ? 1 : 3);
  if (!graph.ok() || HasEmptyPort(*graph)) return 0;
  const bool on_cpu = size % 3 == 0;
  const absl::StatusOr<Program> program = graph::Compile(
      *graph, on_cpu ? CpuBackend().layout_rules() : kGpuRules,
      {.precision = static_cast<graph::Precision>(size / 3 % 3), .rewrites = size % 7 != 0});
  CHECK_OK(program.status());
  if (!IsSmall(*program)) return 0;
  CHECK_EQ(BrokenRule(*program), "") << Listing(*program);
  if (on_cpu) Run(*program);
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size,
                                          unsigned seed) {
  Mutator mutator(seed);
  ModelProto model;
  if (mutator.OneIn(10) || !model.ParseFromString(AsText(data, size))) {
    return LLVMFuzzerMutate(data, size, max_size);
  }
  if (mutator.OneIn(3)) {
    Grower(mutator, *model.mutable_graph()).AddNode();
  } else {
    mutator.Mutate(model);
    if (!mutator.OneIn(5)) FitWeights(*model.mutable_graph());
  }
  return Emit(model.SerializeAsString(), data, max_size);
}

extern "C" size_t LLVMFuzzerCustomCrossOver(const uint8_t* data, size_t size, const uint8_t* other,
                                            size_t other_size, uint8_t* out, size_t max_size,
                                            unsigned seed) {
  ModelProto model;
  ModelProto donor;
  if (!model.ParseFromString(AsText(data, size)) ||
      !donor.ParseFromString(AsText(other, other_size))) {
    return 0;
  }
  Mutator(seed).Graft(model, donor);
  return Emit(model.SerializeAsString(), out, max_size);
}

}  // namespace convlane::test
