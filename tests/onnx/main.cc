// Runs folders in the layout of ONNX's backend tests, and prints one line for each:
//   PASS|FAIL|REFUSED|INVALID|UNAVAILABLE <tab> FOLDER <tab> details
#include <algorithm>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <string>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "server/engine/backends.h"
#include "server/engine/integer_kernels.h"
#include "server/engine/plan.h"
#include "server/graph/compile.h"
#include "server/onnx/model.h"

ABSL_FLAG(std::string, backend, "cpu", "cuda, cudnn or cpu");
ABSL_FLAG(bool, fp16, false, "Store activations in FP16");
ABSL_FLAG(bool, rewrites, true, "Fuse and simplify");
ABSL_FLAG(double, rtol, 1e-4, "Error allowed, as a share of each expected value");
ABSL_FLAG(double, atol, 1e-4, "Error allowed besides");
ABSL_FLAG(double, peak_tol, 0, "Error allowed besides, as a share of the largest expected value");
ABSL_FLAG(bool, any_row_order, false, "For ranked detections, of which near ties may swap");
ABSL_FLAG(bool, as_for_gpu, false, "Compile as for a GPU, so that the CPU can test its FP16");
ABSL_FLAG(bool, steps, false,
          "Write the program's steps and plan beside the data, as steps.txt and plan.txt");
ABSL_FLAG(bool, write, false, "Write each output's bytes beside the expected one, as actual_N.bin");

namespace convlane {
namespace {

namespace fs = std::filesystem;

template <class... Parts>
absl::Status Mismatch(const Parts&... parts) {
  return absl::InternalError(absl::StrCat(parts...));
}

absl::StatusOr<std::vector<Tensor>> LoadTensors(const fs::path& folder, std::string_view prefix) {
  std::vector<Tensor> tensors;
  while (true) {
    const fs::path path = folder / absl::StrCat(prefix, tensors.size(), ".pb");
    if (!fs::exists(path)) return tensors;
    ASSIGN_OR_RETURN(Tensor tensor, onnx::LoadTensor(path));
    tensors.push_back(std::move(tensor));
  }
}

absl::StatusOr<std::vector<Tensor>> Execute(const graph::Graph& graph, const Backend& backend,
                                            const std::vector<Tensor>& inputs,
                                            const fs::path& data) {
  const bool as_for_gpu = absl::GetFlag(FLAGS_as_for_gpu);
  const graph::CompileOptions options = {
      .precision = absl::GetFlag(FLAGS_fp16) ? graph::Precision::kFloat16 : graph::Precision::kAsIs,
      .rewrites = absl::GetFlag(FLAGS_rewrites),
      .integer_weight_bits = as_for_gpu ? 0 : engine::IntegerWeightBits(backend)};
  const LayoutRules rules = as_for_gpu ? LayoutRules{.half_storage = true, .channel_slices = true}
                                       : backend.layout_rules();
  ASSIGN_OR_RETURN(Program program, graph::Compile(graph, rules, options));
  if (absl::GetFlag(FLAGS_steps)) {
    std::ofstream file(data / "steps.txt");
    for (const Step& step : program.steps)
      file << ToString(step.op()) << " (" << step.name() << ")\n";
  }
  ASSIGN_OR_RETURN(const auto plan, engine::Plan::Build(std::move(program), backend));
  if (absl::GetFlag(FLAGS_steps)) std::ofstream(data / "plan.txt") << plan->Describe();
  return plan->Run(inputs);
}

absl::StatusOr<std::vector<Tensor>> Run(const onnx::Model& model, const Backend& backend,
                                        const fs::path& data) {
  ASSIGN_OR_RETURN(const std::vector<Tensor> tensors, LoadTensors(data, "input_"));
  if (tensors.size() != model.inputs().size()) return Mismatch("the number of inputs differs");
  graph::Graph graph;
  std::vector<graph::Value> inputs;
  std::vector<Tensor> fed;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const onnx::Port& port = model.inputs()[i];
    if (port.must_be_constant || tensors[i].type().elements() == 0) {
      inputs.push_back(graph.AddConstant(tensors[i]));
    } else {
      inputs.push_back(graph.AddInput(port.name, tensors[i].type()));
      fed.push_back(tensors[i]);
    }
  }
  std::vector<onnx::Check> checks;
  std::vector<onnx::OutputSize> sizes;
  ASSIGN_OR_RETURN(const std::vector<graph::Value> outputs,
                   model.AddTo(graph, inputs, &checks, &sizes));
  for (size_t i = 0; i < outputs.size(); ++i) graph.AddOutput(model.outputs()[i].name, outputs[i]);
  onnx::AddCheckOutputs(graph, checks);
  RETURN_IF_ERROR(onnx::AddSizeOutputs(graph, sizes));
  absl::StatusOr<std::vector<Tensor>> results = Execute(graph, backend, fed, data);
  if (!results.ok()) return Mismatch("imported, but did not run: ", results.status().ToString());
  for (size_t i = 0; i < results->size(); ++i) {
    RETURN_IF_ERROR(onnx::OutcomeOfCheck(graph.outputs()[i].name, (*results)[i]));
  }
  return onnx::TrimToSizes(model, *results);
}

// Puts each row (along the last axis) of `got` at the place of the nearest row of `wanted`.
void MatchRows(std::vector<float>& got, const std::vector<float>& wanted, int64_t width) {
  for (int64_t row = 0; row < std::ssize(got); row += width) {
    int64_t nearest = row;
    float least = INFINITY;
    for (int64_t other = row; other < std::ssize(got); other += width) {
      float distance = 0;
      for (int64_t i = 0; i < width; ++i) distance += std::abs(got[other + i] - wanted[row + i]);
      if (distance < least) std::tie(least, nearest) = std::pair(distance, other);
    }
    if (nearest != row) std::swap_ranges(&got[row], &got[row] + width, &got[nearest]);
  }
}

// Returns the largest error, as a share of the largest expected value.
absl::StatusOr<double> Compare(const Tensor& actual, const Tensor& expected) {
  if (actual.type() != expected.type()) {
    return Mismatch("got ", ToString(actual.type()), ", expected ", ToString(expected.type()));
  }
  if (!IsFloat(actual.dtype())) {
    if (actual.ToInts() == expected.ToInts()) return 0;
    return Mismatch("the integers differ");
  }
  std::vector<float> got = actual.ToFloats();
  const std::vector<float> wanted = expected.ToFloats();
  if (absl::GetFlag(FLAGS_any_row_order) && !actual.shape().empty()) {
    MatchRows(got, wanted, actual.shape().back());
  }
  double peak = 0;
  for (const float value : wanted) {
    if (std::isfinite(value)) peak = std::max<double>(peak, std::abs(value));
  }
  const double rtol = absl::GetFlag(FLAGS_rtol);
  const double atol = absl::GetFlag(FLAGS_atol) + absl::GetFlag(FLAGS_peak_tol) * peak;
  double largest = 0;
  std::vector<size_t> wrong;
  for (size_t i = 0; i < got.size(); ++i) {
    if (got[i] == wanted[i] || (std::isnan(got[i]) && std::isnan(wanted[i]))) continue;
    const double error = std::abs(static_cast<double>(got[i]) - wanted[i]);
    largest = std::max(largest, error);
    if (!std::isfinite(error) || error > atol + rtol * std::abs(wanted[i])) wrong.push_back(i);
  }
  if (wrong.empty()) return peak > 0 ? largest / peak : largest;
  return Mismatch(wrong.size(), " of ", got.size(), " values differ, by up to ", largest,
                  " against a peak of ", peak, "; at ", wrong[0], " got ", got[wrong[0]],
                  ", expected ", wanted[wrong[0]]);
}

std::string Describe(const onnx::Model& model) {
  std::string text = model.batchable().ok()
                         ? "batchable"
                         : absl::StrCat("not batchable: ", model.batchable().message());
  for (const onnx::Port& port : model.outputs()) absl::StrAppend(&text, "; ", ToString(port.shape));
  return text;
}

absl::StatusOr<std::string> Check(const fs::path& folder, engine::Backends& backends) {
  ASSIGN_OR_RETURN(const Backend* backend, backends.Get(absl::GetFlag(FLAGS_backend)));
  ASSIGN_OR_RETURN(const onnx::Model model, onnx::Model::Load(folder / "model.onnx"));
  double largest = 0;
  for (int set = 0;; ++set) {
    const fs::path data = folder / absl::StrCat("test_data_set_", set);
    if (set > 0 && !fs::exists(data)) break;
    ASSIGN_OR_RETURN(const std::vector<Tensor> actual, Run(model, *backend, data));
    ASSIGN_OR_RETURN(const std::vector<Tensor> expected, LoadTensors(data, "output_"));
    if (actual.size() != expected.size()) return Mismatch("the number of outputs differs");
    for (size_t i = 0; absl::GetFlag(FLAGS_write) && i < actual.size(); ++i) {
      std::ofstream(data / absl::StrCat("actual_", i, ".bin"), std::ios::binary)
          .write(reinterpret_cast<const char*>(actual[i].bytes().data()), actual[i].type().bytes());
    }
    for (size_t i = 0; i < actual.size(); ++i) {
      const absl::StatusOr<double> error = Compare(actual[i], expected[i]);
      if (!error.ok()) return Mismatch("set ", set, ", output ", i, ": ", error.status().message());
      largest = std::max(largest, *error);
    }
  }
  return absl::StrCat("error ", largest, "; ", Describe(model));
}

std::string_view Verdict(const absl::Status& status) {
  if (status.ok()) return "PASS";
  if (absl::IsUnimplemented(status)) return "REFUSED";
  if (absl::IsUnavailable(status)) return "UNAVAILABLE";
  return absl::IsInternal(status) ? "FAIL" : "INVALID";
}

}  // namespace
}  // namespace convlane

int main(int argc, char** argv) {
  const std::vector<char*> arguments = absl::ParseCommandLine(argc, argv);
  convlane::engine::Backends backends;
  bool passed = true;
  for (const char* folder : std::span(arguments).subspan(1)) {
    const absl::StatusOr<std::string> result = convlane::Check(folder, backends);
    const std::string_view details = result.ok() ? *result : result.status().message();
    std::cout << convlane::Verdict(result.status()) << '\t' << folder << '\t'
              << absl::StrReplaceAll(details, {{"\n", " | "}}) << '\n'
              << std::flush;
    passed = passed && result.ok();
  }
  return passed ? 0 : 1;
}
