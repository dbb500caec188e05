#include "bench/kernels/networks.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <optional>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "kernels/backend/thread_pool.h"
#include "server/device/estimate.h"
#include "server/engine/backends.h"
#include "server/engine/integer_kernels.h"
#include "server/graph/compile.h"
#include "server/onnx/model.h"
#include "tests/tester/case.h"

namespace convlane::bench {
namespace {

// These only tell a broken network from a working one; bench/networks/compare.py holds the tight
// limits.
constexpr double kMostFp16Error = 0.05;
constexpr double kMostFp32Error = 1e-3;

struct Network {
  Program program;
  std::vector<Tensor> inputs;
  std::vector<Tensor> expected;  // Their frames repeat, as the inputs' do. Empty if unknown.
};

absl::StatusOr<std::vector<Tensor>> LoadSamples(const NetworkRun& run, std::string_view kind) {
  std::vector<Tensor> tensors;
  while (true) {
    const std::filesystem::path path =
        run.path.parent_path() / "test_data_set_0" / absl::StrCat(kind, "_", tensors.size(), ".pb");
    std::error_code unreadable;
    if (!std::filesystem::exists(path, unreadable)) return tensors;
    ASSIGN_OR_RETURN(Tensor tensor, onnx::LoadTensor(path));
    tensors.push_back(std::move(tensor));
  }
}

absl::StatusOr<TensorType> TypeOf(const onnx::Port& port, const NetworkRun& run,
                                  const Tensor* sample) {
  Dims shape = sample != nullptr ? sample->shape() : port.shape;
  if (shape.size() > run.size.size()) std::ranges::copy(run.size, shape.end() - run.size.size());
  if (!shape.empty() && (run.batch > 0 || shape[0] == onnx::kDynamic)) {
    shape[0] = std::max<int64_t>(run.batch, 1);
  }
  if (std::ranges::count(shape, onnx::kDynamic) == 0) return TensorType::Make(port.dtype, shape);
  return absl::InvalidArgumentError(absl::StrCat("input '", absl::Utf8SafeCEscape(port.name),
                                                 "' has the open shape ", ToString(port.shape),
                                                 "; give its size with --size"));
}

bool HoldsFramesOf(const Tensor& sample, const TensorType& type) {
  return sample.dtype() == type.dtype() && sample.type().rank() == type.rank() &&
         sample.type().elements() > 0 &&
         (type.rank() == 0 ||
          std::equal(type.shape().begin() + 1, type.shape().end(), sample.shape().begin() + 1));
}

Tensor Repeated(const TensorType& type, std::span<const std::byte> bytes) {
  Tensor tensor(type);
  for (std::span<std::byte> rest = tensor.mutable_bytes(); !rest.empty();) {
    const size_t count = std::min(rest.size(), bytes.size());
    std::ranges::copy(bytes.first(count), rest.begin());
    rest = rest.subspan(count);
  }
  return tensor;
}

absl::StatusOr<Network> Prepare(const NetworkRun& run, const Backend& backend) {
  ASSIGN_OR_RETURN(const onnx::Model model, onnx::Model::Load(run.path));
  ASSIGN_OR_RETURN(const std::vector<Tensor> samples, LoadSamples(run, "input"));
  Network network;
  ASSIGN_OR_RETURN(network.expected, LoadSamples(run, "output"));
  graph::Graph graph;
  std::vector<graph::Value> inputs;
  for (const onnx::Port& port : model.inputs()) {
    const Tensor* sample = inputs.size() < samples.size() ? &samples[inputs.size()] : nullptr;
    ASSIGN_OR_RETURN(const TensorType type, TypeOf(port, run, sample));
    if (sample != nullptr && HoldsFramesOf(*sample, type)) {
      network.inputs.push_back(Repeated(type, sample->bytes()));
    } else {
      const test::Case noise =
          test::Case().Input(type.dtype(), type.shape(), test::kDense, {.high = 1});
      network.inputs.push_back(Repeated(type, noise.Contents()[0]));
      network.expected.clear();
    }
    inputs.push_back(graph.AddInput(port.name, type));
  }
  std::vector<onnx::Check> checks;
  std::vector<onnx::OutputSize> sizes;
  ASSIGN_OR_RETURN(const std::vector<graph::Value> outputs,
                   model.AddTo(graph, inputs, &checks, &sizes));
  for (size_t i = 0; i < outputs.size(); ++i) graph.AddOutput(model.outputs()[i].name, outputs[i]);
  onnx::AddCheckOutputs(graph, checks);
  RETURN_IF_ERROR(onnx::AddSizeOutputs(graph, sizes));
  const auto precision =
      run.precision == DType::kFloat16 ? graph::Precision::kFloat16 : graph::Precision::kFloat32;
  ASSIGN_OR_RETURN(network.program,
                   graph::Compile(graph, backend.layout_rules(),
                                  {.precision = precision,
                                   .integer_weight_bits = engine::IntegerWeightBits(backend)}));
  for (const Step& step : network.program.steps) {
    // Near ties may swap, so ranked rows cannot be compared by position.
    if (std::holds_alternative<TopK>(step.op())) network.expected.clear();
  }
  // Fills cuDNN's cache of engines while other networks do the same.
  RETURN_IF_ERROR(backend.Compile(network.program).status());
  return network;
}

// The root of the squared differences' sum over that of the expected values' squares.
double RelativeError(std::span<const Tensor> outputs, std::span<const Tensor> expected) {
  double errors = 0;
  double squares = 0;
  for (size_t output = 0; output < std::min(outputs.size(), expected.size()); ++output) {
    if (!HoldsFramesOf(expected[output], outputs[output].type())) return INFINITY;
    const std::vector<float> wanted = expected[output].ToFloats();
    size_t at = 0;
    for (const double actual : outputs[output].ToFloats()) {
      errors += (actual - wanted[at]) * (actual - wanted[at]);
      squares += double{wanted[at]} * wanted[at];
      if (++at == wanted.size()) at = 0;
    }
  }
  return errors == 0 ? 0 : std::sqrt(errors / squares);
}

// The median over rounds of runs queued back to back, which is how the peers are timed too.
absl::StatusOr<double> TimeMicros(engine::Plan& plan) {
  constexpr int kRounds = 7;
  const int runs = plan.backend().device().is_host() ? 1 : 30;
  Queue& queue = plan.queue();
  std::vector<double> times;
  for (int round = 0; round < kRounds; ++round) {
    absl::Status status = queue.Mark(0);
    for (int run = 0; run < runs; ++run) status.Update(queue.Replay(plan.recording()));
    status.Update(queue.Mark(1));
    status.Update(queue.Wait());
    RETURN_IF_ERROR(status);
    ASSIGN_OR_RETURN(times.emplace_back(), queue.MicrosBetween(0, 1));
  }
  std::ranges::sort(times);
  return times[kRounds / 2] / runs;
}

absl::Status PrintSteps(engine::Plan& plan, const engine::PeakRates& peak, std::ostream& out) {
  ASSIGN_OR_RETURN(const std::vector<double> times, plan.TimeTasksMicros());
  out << "  task      us   floor  after     step | kernel\n";
  std::vector<double> ends;  // Of each task, if it started as soon as those before it had ended.
  double sum = 0;
  for (const engine::TaskSummary& task : plan.Summary()) {
    const double micros = times[ends.size()];
    out << absl::StrFormat("  %4d %7.2f %7.2f  %-9s %s | %s: %s\n", ends.size(), micros,
                           task.FloorMicros(peak), absl::StrJoin(task.after, ","), task.description,
                           task.provider, task.kernel);
    double start = 0;
    for (const int earlier : task.after) start = std::max(start, ends[earlier]);
    ends.push_back(start + micros);
    sum += micros;
  }
  out << absl::StrFormat("  alone, the tasks take %.1f us in all and %.1f on the longest chain\n",
                         sum, ends.empty() ? 0 : std::ranges::max(ends));
  return absl::OkStatus();
}

absl::Status Time(const NetworkRun& run, const Network& network, const Backend& backend,
                  const Settings& settings, bool steps, std::ostream& out) {
  engine::Tuner tuner;
  const auto start = std::chrono::steady_clock::now();
  ASSIGN_OR_RETURN(
      const std::unique_ptr<engine::Plan> plan,
      engine::Plan::Build(network.program, backend, {.tuner = settings.tune ? &tuner : nullptr}));
  const std::chrono::duration<double> building = std::chrono::steady_clock::now() - start;
  ASSIGN_OR_RETURN(const std::vector<Tensor> outputs, plan->Run(network.inputs));
  ASSIGN_OR_RETURN(const double micros, TimeMicros(*plan));

  const engine::PeakRates peak = settings.PeakFor(run.precision);
  const std::vector<engine::TaskSummary> tasks = plan->Summary();
  double floor = 0;
  for (const engine::TaskSummary& task : tasks) floor += task.FloorMicros(peak);
  const double error = RelativeError(outputs, network.expected);
  out << absl::StrFormat(
      "%s %s %s: us=%.1f floor_us=%.1f estimate_s=%.2g tasks=%d build_s=%.2f device_mb=%.0f "
      "error=%s\n",
      run.path.string(), network.inputs.empty() ? "[]" : ToString(network.inputs[0].shape()),
      ToString(run.precision), micros, floor,
      device::EstimateSeconds(network.program, backend.device().is_host()), tasks.size(),
      building.count(), static_cast<double>(plan->device_bytes()) / 1e6,
      network.expected.empty() ? "unchecked" : absl::StrFormat("%.3g", error));
  if (steps) {
    RETURN_IF_ERROR(PrintSteps(*plan, peak, out));
  }
  const double limit = run.precision == DType::kFloat16 ? kMostFp16Error : kMostFp32Error;
  if (error <= limit) return absl::OkStatus();
  return absl::DataLossError(absl::StrCat("the error is ", error, "; the limit is ", limit));
}

}  // namespace

absl::StatusOr<NetworkRun> ParseNetworkRun(std::string_view text, NetworkRun defaults) {
  NetworkRun run = std::move(defaults);
  const size_t at = text.ends_with(".onnx") ? std::string_view::npos : text.rfind('@');
  run.path = text.substr(0, at);
  if (at == std::string_view::npos) return run;
  const std::pair<std::string_view, std::string_view> parts =
      absl::StrSplit(text.substr(at + 1), absl::MaxSplits(':', 1));
  const auto& [batch, precision] = parts;
  if (!absl::SimpleAtoi(batch, &run.batch) || run.batch < 1 ||
      (!precision.empty() && precision != "fp16" && precision != "fp32")) {
    return absl::InvalidArgumentError(
        absl::StrCat("'", absl::Utf8SafeCEscape(text), "' must end as in @8, @8:fp16 or @8:fp32"));
  }
  if (!precision.empty()) run.precision = precision == "fp16" ? DType::kFloat16 : DType::kFloat32;
  return run;
}

absl::Status TimeNetworks(std::span<const NetworkRun> runs, const Settings& settings, bool steps,
                          std::ostream& out) {
  engine::Backends backends(settings.cuda);
  ASSIGN_OR_RETURN(const Backend* backend, backends.Get(settings.backend));
  out << "On " << backend->device().name() << ", with " << backend->name() << ":\n";
  std::vector<absl::StatusOr<Network>> networks(runs.size());
  OnThreads(std::ssize(runs), std::ssize(runs),
            [&](int64_t i) { networks[i] = Prepare(runs[i], *backend); });
  int failures = 0;
  for (size_t i = 0; i < runs.size(); ++i) {
    const absl::Status status = networks[i].ok()
                                    ? Time(runs[i], *networks[i], *backend, settings, steps, out)
                                    : networks[i].status();
    if (!status.ok()) {
      out << "FAILED " << runs[i].path.string() << ": " << status.message() << '\n';
      ++failures;
    }
    out.flush();
  }
  if (failures == 0) return absl::OkStatus();
  return absl::InternalError(absl::StrCat(failures, " of ", runs.size(), " networks failed"));
}

}  // namespace convlane::bench
