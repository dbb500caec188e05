#include "server/schedule/estimate.h"

#include <algorithm>
#include <variant>
#include <vector>

#include "absl/strings/str_cat.h"
#include "kernels/backend/resources.h"
#include "kernels/ops/arithmetic.h"

namespace convlane::schedule {
namespace {

struct Rates {
  double operations_per_second;
  double bytes_per_second;
};

// What the slowest GPU that we serve, a T4, should sustain without tensor cores.
constexpr Rates kGpu = {2e12, 100e9};
constexpr Rates kHostCore = {10e9, 2e9};
constexpr double kHostCallSeconds = 4e-6;

double Operations(const Step& step) {
  std::vector<TensorType> inputs;
  for (const Operand& input : step.inputs()) inputs.push_back(input.view.type());
  auto operations = static_cast<double>(OperationCount(step.op(), inputs));

  if (std::holds_alternative<Conv>(step.op())) {
    // Kernels compute several output channels at once, whether or not there are that many.
    const int64_t channels = step.output().view.shape[1];
    operations *= static_cast<double>(RoundUp(channels, 8)) / static_cast<double>(channels);
  }
  return operations;
}

double Bytes(const Step& step) {
  int64_t bytes = 0;
  for (const Operand& input : step.inputs()) bytes += input.view.type().bytes();
  for (const Operand& output : step.outputs()) bytes += output.view.type().bytes();
  return static_cast<double>(bytes);
}

// The host sums a 4-D convolution from 3-D ones, one after another, however small they are.
double HostCalls(const Step& step) {
  const auto* conv = std::get_if<Conv>(&step.op());
  if (conv == nullptr || conv->windows.size() < 4) return 1;
  const Window& outer = conv->windows.front();
  return static_cast<double>(step.output().view.shape[0]) * outer.out() * outer.taps();
}

double EstimateSeconds(const Program& program, const Device& device) {
  const Rates& rates = device.is_host() ? kHostCore : kGpu;
  double seconds = 0;
  double calls = 0;
  for (const Step& step : program.steps) {
    seconds +=
        Operations(step) / rates.operations_per_second + Bytes(step) / rates.bytes_per_second;
    calls += HostCalls(step);
  }
  if (!device.is_host()) return seconds;
  return seconds / UsableCores() + calls * kHostCallSeconds;
}

}  // namespace

absl::Status CheckWork(const Program& program, const Backend& backend, double max_seconds) {
  const double seconds = EstimateSeconds(program, backend.device());
  if (seconds <= max_seconds) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat("the work may take ", seconds, " s on ",
                                                   backend.name(), "; --max-work is ", max_seconds,
                                                   " s"));
}

}  // namespace convlane::schedule
