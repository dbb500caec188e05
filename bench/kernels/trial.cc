#include "bench/kernels/trial.h"

#include <algorithm>
#include <cstring>
#include <ctime>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_join.h"
#include "absl/time/time.h"
#include "kernels/ops/vision/frame_row.h"
#include "server/engine/plan.h"

namespace convlane::bench {
namespace {

constexpr int64_t kMostOracleOperations = 20'000'000;

double CpuMicros(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return absl::ToDoubleMicroseconds(absl::DurationFromTimespec(time));
}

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

// PrepareFrame's table, with a frame in the device's memory for each row.
struct Frames {
  std::vector<FrameRow> table;
  std::vector<Memory> pixels;
};

absl::StatusOr<Frames> FramesFor(std::span<const std::byte> table, engine::Plan& plan) {
  Frames frames{.table = std::vector<FrameRow>(table.size() / sizeof(FrameRow))};
  std::memcpy(frames.table.data(), table.data(), table.size());
  for (FrameRow& row : frames.table) {
    const test::Case::Bytes grey(row.format.bytes(), std::byte{128});
    ASSIGN_OR_RETURN(Memory memory, plan.backend().device().Allocate(std::ssize(grey)));
    RETURN_IF_ERROR(plan.queue().Copy(memory.get(), grey.data(), std::ssize(grey)));
    RETURN_IF_ERROR(plan.queue().Wait());
    row.data = memory.get();
    frames.pixels.push_back(std::move(memory));
  }
  return frames;
}

}  // namespace

Problem::Problem(const test::Case& test) : program(test.Build()), contents(test.Contents()) {
  std::vector<const std::byte*> buffers;
  for (const test::Case::Bytes& bytes : contents) buffers.push_back(bytes.data());
  predictions = oracle::Predict(program, buffers, kMostOracleOperations);
}

Trial::Trial(std::shared_ptr<const Problem> problem, const Backend& backend,
             std::optional<int> kernel)
    : problem_(std::move(problem)), backend_(&backend), kernel_(kernel) {
  const double start = CpuMicros(CLOCK_THREAD_CPUTIME_ID);
  const absl::StatusOr<Compiled> compiled = backend.Compile(problem_->program);
  planning_micros_ = CpuMicros(CLOCK_THREAD_CPUTIME_ID) - start;
  status_ = compiled.status();
  if (!status_.ok()) return;
  for (const Task& task : compiled->tasks) {
    most_kernels_ = std::max(most_kernels_, static_cast<int>(task.kernels.size()));
  }
  result_.resize(problem_->program.outputs[0].operand.view.BytesNeeded());
}

void Trial::Time(engine::Tuner* tuner) {
  if (status_.ok()) status_ = Measure(tuner, /*by_task=*/true);
}

void Trial::TimeOnce() {
  if (status_.ok()) status_ = Measure(nullptr, /*by_task=*/false);
}

absl::Status Trial::Measure(engine::Tuner* tuner, bool by_task) {
  const Narrowed narrowed(*backend_, kernel_.value_or(0));
  const double start = CpuMicros(CLOCK_PROCESS_CPUTIME_ID);
  ASSIGN_OR_RETURN(
      const std::unique_ptr<engine::Plan> plan,
      engine::Plan::Build(problem_->program, kernel_ ? narrowed : *backend_, {.tuner = tuner}));
  planning_micros_ += CpuMicros(CLOCK_PROCESS_CPUTIME_ID) - start;
  std::vector<std::span<const std::byte>> inputs;
  for (const Program::Port& port : problem_->program.inputs) {
    inputs.emplace_back(problem_->contents[port.operand.buffer]);
  }
  Frames frames;
  if (std::holds_alternative<PrepareFrame>(problem_->program.steps[0].op())) {
    ASSIGN_OR_RETURN(frames, FramesFor(inputs[0], *plan));
    inputs[0] = std::as_bytes(std::span(frames.table));
  }
  std::vector<test::Case::Bytes> others;  // Results that are not checked.
  std::vector<std::span<std::byte>> outputs = {result_};
  for (size_t i = 1; i < plan->outputs().size(); ++i) {
    outputs.emplace_back(others.emplace_back(plan->outputs()[i].bytes));
  }
  RETURN_IF_ERROR(plan->Run(inputs, outputs));
  std::vector<double> times(plan->Summary().size());
  if (by_task) {
    ASSIGN_OR_RETURN(times, plan->TimeTasksMicros());
  } else {
    const double before = CpuMicros(CLOCK_PROCESS_CPUTIME_ID);
    ASSIGN_OR_RETURN(whole_micros_, plan->TimeMicros(1));  // After a run that is not timed.
    // What took longer than the CPU time that it used was waiting for other processes.
    if (backend_->device().is_host()) {
      whole_micros_ = std::min(whole_micros_, (CpuMicros(CLOCK_PROCESS_CPUTIME_ID) - before) / 2);
    }
  }
  for (const engine::TaskSummary& task : plan->Summary()) {
    parts_.push_back({task.provider, task.kernel, times[parts_.size()]});
  }
  return absl::OkStatus();
}

std::string Trial::kernels() const {
  return absl::StrJoin(parts_, " + ",
                       [](std::string* out, const Part& part) { *out += part.kernel; });
}

void Trial::Check() {
  if (!status_.ok()) return;
  const std::string wrong = oracle::Mismatches(problem_->predictions[0], result_.data());
  if (!wrong.empty()) status_ = absl::DataLossError(wrong);
  result_ = test::Case::Bytes();
}

}  // namespace convlane::bench
