#include "tests/graph/support/check.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "absl/strings/str_cat.h"
#include "kernels/cpu/backend.h"
#include "server/engine/plan.h"
#include "server/graph/operands.h"
#include "tests/tester/random.h"

namespace convlane::test {
namespace {

// Of the largest value in the output, or of 1.
constexpr float kFloatTolerance = 2e-5F;
constexpr float kHalfTolerance = 1e-2F;

Tensor RandomTensor(const TensorType& type, Random& random) {
  Tensor tensor(type);
  VisitDType(type.dtype(), [&]<class T>(T) {
    for (T& value : tensor.mutable_values<T>()) {
      value = static_cast<T>(IsFloat(type.dtype()) ? random.Real(-4, 4) : random.Real(0, 100));
    }
  });
  return tensor;
}

std::vector<Tensor> Evaluate(const graph::Node& node, const std::vector<Tensor>& inputs,
                             const std::vector<TensorType>& results) {
  if (!graph::As<Conv>(node.action) && !graph::As<Pool>(node.action) &&
      !graph::As<Filter>(node.action)) {
    return graph::Fold(node.action, inputs, results).value();
  }
  Program program;
  std::vector<Operand> operands;
  for (const Tensor& input : inputs) operands.push_back(program.AddConstant(input));
  const Operand output = program.AddBuffer(Buffer::Role::kOutput, View::Dense(results[0]));
  program.outputs.push_back({"", output});
  program.steps.push_back(Step::Make(*graph::As<Op>(node.action), operands, {output}).value());
  return engine::Plan::Build(program, CpuBackend()).value()->Run({}).value();
}

bool StoresHalves(const Program& program) {
  const auto is_half = [](const Operand& operand) { return operand.view.dtype == DType::kFloat16; };
  return std::ranges::any_of(program.steps, [&](const Step& step) {
    return is_half(step.output()) || std::ranges::any_of(step.inputs(), is_half);
  });
}

// The first byte of each element.
std::vector<int64_t> BytesOf(const View& view) {
  std::vector<int64_t> bytes(view.elements());
  for (int64_t element = 0; element < std::ssize(bytes); ++element) {
    int64_t offset = view.offset;
    for (int64_t axis = view.rank() - 1, rest = element; axis >= 0; rest /= view.shape[axis--]) {
      offset += rest % view.shape[axis] * view.strides[axis];
    }
    bytes[element] = offset * SizeOf(view.dtype);
  }
  return bytes;
}

std::string ToString(const Operand& operand) {
  return absl::StrCat("#", operand.buffer, "+", operand.view.offset, " ",
                      convlane::ToString(operand.view.type()), " by ",
                      convlane::ToString(operand.view.strides));
}

}  // namespace

const Backend& CpuBackend() {
  static const Backend* const backend = cpu::MakeBackend().release();
  return *backend;
}

Reference::Reference(const graph::Graph& graph) {
  Random random(7);
  graph::ByValue<std::optional<Tensor>> tensors(graph);
  const auto tensor_of = [&](graph::Value value) {
    return tensors[value] ? *tensors[value] : *graph.constant(value);
  };
  for (const graph::Graph::Port& port : graph.inputs()) {
    tensors[port.value] = inputs_.emplace_back(RandomTensor(graph.type(port.value), random));
  }
  for (const graph::Node& node : graph.nodes()) {
    std::vector<Tensor> inputs;
    std::vector<TensorType> types;
    for (const graph::Value input : node.inputs) inputs.push_back(tensor_of(input));
    for (const graph::Value output : node.outputs) types.push_back(graph.type(output));
    const std::vector<Tensor> results = Evaluate(node, inputs, types);
    for (size_t i = 0; i < results.size(); ++i) tensors[node.outputs[i]] = results[i];
  }
  for (const graph::Graph::Port& port : graph.outputs()) outputs_.push_back(tensor_of(port.value));
}

std::string Reference::Mismatch(const Program& program, const Backend& backend) const {
  const auto plan = engine::Plan::Build(program, backend);
  if (!plan.ok()) return plan.status().ToString();
  const auto outputs = (*plan)->Run(inputs_);
  if (!outputs.ok()) return outputs.status().ToString();
  for (size_t port = 0; port < outputs_.size(); ++port) {
    if ((*outputs)[port].type() != outputs_[port].type()) return absl::StrCat("type of ", port);
    const std::vector<float> expected = outputs_[port].ToFloats();
    const std::vector<float> actual = (*outputs)[port].ToFloats();
    float largest = 1;
    for (const float value : expected) largest = std::max(largest, std::abs(value));
    const float tolerance = largest * (StoresHalves(program) ? kHalfTolerance : kFloatTolerance);
    for (size_t i = 0; i < expected.size(); ++i) {
      if (std::abs(actual[i] - expected[i]) <= tolerance) continue;
      return absl::StrCat("output ", port, " has ", actual[i], " at ", i, ", not ", expected[i],
                          "\n", (*plan)->Describe());
    }
  }
  return "";
}

std::string BrokenRule(const Program& program) {
  std::vector<std::vector<bool>> written;
  for (const Buffer& buffer : program.buffers) {
    written.emplace_back(buffer.bytes, buffer.constant || buffer.role == Buffer::Role::kInput);
  }
  const auto all_are = [&](const Operand& operand, bool state, bool writes) {
    std::vector<bool>& bytes = written[operand.buffer];
    for (const int64_t byte : BytesOf(operand.view)) {
      if (byte < 0 || byte >= std::ssize(bytes) || bytes[byte] != state) return false;
      if (writes) bytes[byte] = true;
    }
    return true;
  };
  for (size_t i = 0; i < program.steps.size(); ++i) {
    for (const Operand& input : program.steps[i].inputs()) {
      if (!all_are(input, true, false)) return absl::StrCat("step ", i, " reads ", ToString(input));
    }
    for (const Operand& output : program.steps[i].outputs()) {
      if (!all_are(output, false, true))
        return absl::StrCat("step ", i, " writes ", ToString(output));
    }
  }
  for (const Program::Port& port : program.outputs) {
    if (!all_are(port.operand, true, false)) return absl::StrCat(port.name, " is not all written");
  }
  return "";
}

std::vector<std::string> StepsOf(const Program& program) {
  std::vector<std::string> steps;
  for (const Step& step : program.steps) steps.push_back(convlane::ToString(step.op()));
  return steps;
}

std::string Listing(const Program& program) {
  std::string text;
  for (const Step& step : program.steps) {
    absl::StrAppend(&text, convlane::ToString(step.op()), ":");
    for (int i = 0; i < std::ssize(step.inputs()); ++i) {
      if (!IsWeights(step.op(), i)) absl::StrAppend(&text, " ", ToString(step.input(i)));
    }
    absl::StrAppend(&text, " -> ", ToString(step.output()), "\n");
  }
  return text;
}

}  // namespace convlane::test
