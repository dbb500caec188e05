#include "tests/bench/trial.h"

#include <algorithm>
#include <utility>

#include "absl/status/status_macros.h"
#include "server/engine/plan.h"

namespace convlane::bench {
namespace {

constexpr int64_t kMostOracleOperations = 20'000'000;

// A back end whose tasks have no choice of kernel.
class Narrowed final : public Backend {
 public:
  Narrowed(const Backend& backend, size_t kernel) : backend_(backend), kernel_(kernel) {}

  std::string_view name() const override { return backend_.name(); }
  Device& device() const override { return backend_.device(); }
  LayoutRules layout_rules() const override { return backend_.layout_rules(); }
  absl::StatusOr<Compiled> Compile(Program program) const override {
    ASSIGN_OR_RETURN(Compiled compiled, backend_.Compile(std::move(program)));
    for (Task& task : compiled.tasks) {
      task.kernels = {task.kernels[std::min(kernel_, task.kernels.size() - 1)]};
    }
    return compiled;
  }

 private:
  const Backend& backend_;
  size_t kernel_;
};

}  // namespace

Problem::Problem(const test::Case& test) : program(test.Build()), contents(test.Contents()) {
  std::vector<const std::byte*> buffers;
  for (const test::Case::Bytes& bytes : contents) buffers.push_back(bytes.data());
  predictions = oracle::Predict(program, buffers, kMostOracleOperations);
}

Trial::Trial(std::shared_ptr<const Problem> problem, const Backend& backend,
             std::optional<int> kernel)
    : problem_(std::move(problem)), backend_(&backend), kernel_(kernel) {
  const absl::StatusOr<Compiled> compiled = backend.Compile(problem_->program);
  status_ = compiled.status();
  if (!status_.ok()) return;
  for (const Task& task : compiled->tasks) {
    most_kernels_ = std::max(most_kernels_, static_cast<int>(task.kernels.size()));
  }
  result_.resize(problem_->program.outputs[0].operand.view.BytesNeeded());
}

void Trial::Time(engine::Tuner* tuner) {
  if (status_.ok()) status_ = Measure(tuner);
}

absl::Status Trial::Measure(engine::Tuner* tuner) {
  const Narrowed narrowed(*backend_, kernel_.value_or(0));
  ASSIGN_OR_RETURN(
      const std::unique_ptr<engine::Plan> plan,
      engine::Plan::Build(problem_->program, kernel_ ? narrowed : *backend_, {.tuner = tuner}));
  std::vector<std::span<const std::byte>> inputs;
  for (const Program::Port& port : problem_->program.inputs) {
    inputs.emplace_back(problem_->contents[port.operand.buffer]);
  }
  RETURN_IF_ERROR(plan->Run(inputs, std::array{std::span(result_)}));
  ASSIGN_OR_RETURN(const std::vector<double> times, plan->TimeTasksMicros());
  for (const engine::TaskSummary& task : plan->Summary()) {
    parts_.push_back({task.provider, task.kernel, times[parts_.size()]});
  }
  return absl::OkStatus();
}

void Trial::Check() {
  if (!status_.ok()) return;
  const std::string wrong = oracle::Mismatches(problem_->predictions[0], result_.data());
  if (!wrong.empty()) status_ = absl::DataLossError(wrong);
  result_ = test::Case::Bytes();
}

}  // namespace convlane::bench
