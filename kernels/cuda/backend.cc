#include "kernels/cuda/backend.h"

#include <algorithm>
#include <cstdlib>
#include <type_traits>
#include <utility>
#include <variant>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "kernels/backend/staging.h"
#include "kernels/cuda/attention/attention.h"
#include "kernels/cuda/conv/conv.h"
#include "kernels/cuda/device.h"
#include "kernels/cuda/tasks.h"
#include "kernels/cuda/vision/vision.h"

namespace convlane::cuda {
namespace {

constexpr int kOldestCapability = 75;

// Kernels keep strides in 32 bits. Only a heavily padded tensor of many gigabytes has longer ones.
absl::Status CheckStrides(const Step& step) {
  for (const auto* operands : {&step.inputs(), &step.outputs()}) {
    for (const auto& [buffer, view] : *operands) {
      for (int axis = 0; axis < view.rank(); ++axis) {
        if (view.shape[axis] == 1 || std::abs(view.strides[axis]) <= kMaxElements) continue;
        return absl::InvalidArgumentError(absl::StrCat("an operand of ", ToString(step.op()),
                                                       " has the strides ", ToString(view.strides),
                                                       "; the limit on a GPU is ", kMaxElements));
      }
    }
  }
  return absl::OkStatus();
}

std::vector<int> GroupFrom(const Program& program, int first, const std::vector<bool>& taken) {
  const Op& op = program.steps[first].op();
  if (std::holds_alternative<Copy>(op)) return GroupCopies(program.steps, first, taken);
  if (std::holds_alternative<Pool>(op)) return GroupPools(program.steps, first, taken);
  return {first};
}

// Tasks for the step `first`, and for any later ones that share its launch.
absl::StatusOr<std::vector<Task>> CompileFrom(Program& program, int first,
                                              const std::vector<bool>& taken,
                                              const Target& target) {
  return std::visit(
      [&]<class Kind>(const Kind& op) -> absl::StatusOr<std::vector<Task>> {
        if constexpr (requires(TaskBuilder task) { OfferKernels(op, task); }) {
          TaskBuilder task(program, GroupFrom(program, first, taken), target);
          OfferKernels(op, task);
          return std::vector{std::move(task).Build()};
        } else if constexpr (std::is_same_v<Kind, PrepareFrame> || std::is_same_v<Kind, Detect>) {
          return PlanVision(program, first, target);
        } else {
          static_assert(std::is_same_v<Kind, Conv>, "a primitive needs an OfferKernels");
          return absl::InternalError(absl::StrCat("no kernel took ", ToString(op)));
        }
      },
      program.steps[first].op());
}

std::vector<Task> CompileSqueezeExcites(Program& program, const Target& target) {
  std::vector<Task> tasks;
  for (int first = 0; first < std::ssize(program.steps); ++first) {
    const std::optional<std::vector<int>> steps = FindSqueezeExcite(program, first);
    if (!steps) continue;
    TaskBuilder task(program, *steps, target);
    OfferSqueezeExcite(task);
    tasks.push_back(std::move(task).Build());
  }
  return tasks;
}

absl::StatusOr<std::vector<Task>> CompileTasks(Program& program, const Target& target) {
  for (const Step& step : program.steps) RETURN_IF_ERROR(CheckStrides(step));
  RETURN_IF_ERROR(StageConvs(program, target));
  RETURN_IF_ERROR(StageOperands(program, RestageAttention));
  std::vector<Task> tasks;
  std::vector<bool> taken(program.steps.size());
  const auto add = [&](std::vector<Task> more) {
    for (Task& task : more) {
      for (const int step : task.steps) taken[step] = true;
      tasks.push_back(std::move(task));
    }
  };
  add(CompileSqueezeExcites(program, target));
  add(CompileConvs(program, taken, target));
  for (int step = 0; step < std::ssize(program.steps); ++step) {
    if (taken[step]) continue;
    ASSIGN_OR_RETURN(std::vector<Task> more, CompileFrom(program, step, taken, target));
    add(std::move(more));
  }
  std::ranges::stable_sort(tasks, {}, [](const Task& task) { return task.steps.front(); });
  return tasks;
}

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(Gpu gpu) : gpu_(std::move(gpu)) {}

  std::string_view name() const override { return "cuda"; }
  Device& device() const override { return *gpu_.device; }
  LayoutRules layout_rules() const override {
    return {.half_storage = true, .channel_slices = true, .pixel_alignment_bytes = kPackBytes};
  }
  absl::StatusOr<Compiled> Compile(Program program) const override {
    return cuda::Compile(std::move(program), gpu_.target);
  }

 private:
  Gpu gpu_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Backend>> MakeBackend(const Options& options) {
  if (options.capability.value_or(kOldestCapability) < kOldestCapability) {
    return absl::InvalidArgumentError(absl::StrCat("capability is ", *options.capability,
                                                   "; it must be at least ", kOldestCapability));
  }
  ASSIGN_OR_RETURN(Gpu gpu, OpenGpu());
  if (options.capability) gpu.target = LimitedTo(gpu.target, *options.capability);
  gpu.target.conv_path = std::max(gpu.target.conv_path, options.conv_path);
  return std::make_unique<CudaBackend>(std::move(gpu));
}

absl::StatusOr<Compiled> Compile(Program program, const Target& target) {
  ASSIGN_OR_RETURN(std::vector<Task> tasks, CompileTasks(program, target));
  return Compiled{.program = std::move(program), .tasks = std::move(tasks)};
}

absl::StatusOr<std::vector<Task>> CompileStep(Program& program, int step, const Target& target) {
  std::vector<Step> steps = std::exchange(program.steps, {program.steps[step]});
  const absl::Cleanup restore = [&] { program.steps = std::move(steps); };
  ASSIGN_OR_RETURN(std::vector<Task> tasks, CompileTasks(program, target));
  for (Task& task : tasks) task.steps = {step};
  return tasks;
}

}  // namespace convlane::cuda
