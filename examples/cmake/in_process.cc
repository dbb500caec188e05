// in-process MODEL.onnx: runs a max pool, and then that network, on a frame and with no server.
#include <algorithm>
#include <iostream>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "server/engine/backends.h"
#include "server/engine/plan.h"
#include "server/graph/compile.h"
#include "server/onnx/model.h"

namespace {

using convlane::Tensor;

absl::Status Run(const std::string& path) {
  ASSIGN_OR_RETURN(const auto model, convlane::onnx::Model::Load(path));
  ASSIGN_OR_RETURN(const auto type, convlane::TensorType::Make(convlane::DType::kFloat32,
                                                               model.inputs().at(0).shape));
  if (type.rank() != 4) return absl::InvalidArgumentError("the input must be [N, C, H, W]");

  convlane::Pool pool{.kind = convlane::Pool::Kind::kMax};
  for (const int axis : {2, 3}) {
    ASSIGN_OR_RETURN(
        const auto window,
        convlane::Window::Make({.in = type.dim(axis), .taps = 3, .pad_before = 1, .pad_after = 1}));
    pool.windows.push_back(window);
  }
  convlane::graph::Graph graph;
  ASSIGN_OR_RETURN(const auto pooled, graph.Apply(pool, {graph.AddInput("frame", type)}));
  std::vector<convlane::onnx::Check> checks;  // Such as for an index that is out of range.
  ASSIGN_OR_RETURN(const auto outputs, model.AddTo(graph, {&pooled, 1}, &checks));
  graph.AddOutput("result", outputs[0]);
  convlane::onnx::AddCheckOutputs(graph, checks);

  // Build a plan once, and run it for every frame.
  convlane::engine::Backends backends;
  ASSIGN_OR_RETURN(const convlane::Backend* backend, backends.Get("auto"));
  ASSIGN_OR_RETURN(auto program, convlane::graph::Compile(graph, backend->layout_rules()));
  ASSIGN_OR_RETURN(const auto plan, convlane::engine::Plan::Build(std::move(program), *backend));

  Tensor frame(type);  // Black, but for its first value.
  std::ranges::fill(frame.mutable_values<float>(), 0.0F);
  frame.mutable_values<float>()[0] = 256;
  ASSIGN_OR_RETURN(const std::vector<Tensor> results, plan->Run({&frame, 1}));
  for (size_t i = 0; i < results.size(); ++i) {
    RETURN_IF_ERROR(convlane::onnx::OutcomeOfCheck(plan->outputs()[i].name, results[i]));
  }
  for (const float value : results[0].ToFloats()) std::cout << value << '\n';
  return absl::OkStatus();
}

}  // namespace

int main(int argc, char** argv) {
  const absl::Status status =
      argc == 2 ? Run(argv[1]) : absl::InvalidArgumentError("usage: in-process MODEL.onnx");
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
