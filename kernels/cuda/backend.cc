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
#include "kernels/cuda/common/tasks.h"
#include "kernels/cuda/conv/conv.h"
#include "kernels/cuda/runtime/device.h"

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

using Taken = std::vector<bool>;  // By step: whether a task does it already.

// A way to do several steps in one task.
struct Fusion {
  // The steps that fuse from `first` on, or none.
  std::vector<int> (&match)(const Program& program, int first, const Taken& taken);
  void (&offer)(TaskBuilder& task);
};

void OfferForFirstStep(TaskBuilder& task) {
  std::visit(
      [&]<class Primitive>(const Primitive& op) {
        // Convolutions have been taken by now.
        if constexpr (!std::is_same_v<Primitive, Conv>) OfferKernels(op, task);
      },
      task.step().op());
}

// Those that hold a convolution come before the convolutions' own fusions, and the others after.
constexpr Fusion kEarlyFusions[] = {{MatchSqueezeExcite, OfferSqueezeExcite}};
constexpr Fusion kLateFusions[] = {{MatchCopies, OfferForFirstStep},
                                   {MatchPools, OfferForFirstStep},
                                   {MatchSelectAndGather, OfferForFirstStep}};

class TaskList {
 public:
  TaskList(Program& program, const Target& target)
      : program_(program), target_(target), taken_(program.steps.size()) {}

  std::vector<Task> Compile() && {
    Fuse(kEarlyFusions);
    Add(CompileConvs(program_, taken_, target_));
    Fuse(kLateFusions);
    for (int step = 0; step < std::ssize(taken_); ++step) {
      if (!taken_[step]) Add({step}, OfferForFirstStep);
    }
    std::ranges::stable_sort(tasks_, {}, [](const Task& task) { return task.steps.front(); });
    return std::move(tasks_);
  }

 private:
  void Fuse(std::span<const Fusion> fusions) {
    for (int first = 0; first < std::ssize(taken_); ++first) {
      for (const Fusion& fusion : fusions) {
        if (taken_[first]) break;
        std::vector<int> steps = fusion.match(program_, first, taken_);
        if (!steps.empty()) Add(std::move(steps), fusion.offer);
      }
    }
  }

  void Add(std::vector<int> steps, void (&offer)(TaskBuilder&)) {
    TaskBuilder task(program_, std::move(steps), target_);
    offer(task);
    Add({std::move(task).Build()});
  }

  void Add(std::vector<Task> tasks) {
    for (Task& task : tasks) {
      for (const int step : task.steps) taken_[step] = true;
      tasks_.push_back(std::move(task));
    }
  }

  Program& program_;
  const Target& target_;
  Taken taken_;
  std::vector<Task> tasks_;
};

absl::StatusOr<std::vector<Task>> CompileTasks(Program& program, const Target& target) {
  for (const Step& step : program.steps) RETURN_IF_ERROR(CheckStrides(step));
  RETURN_IF_ERROR(StageConvs(program, target));
  RETURN_IF_ERROR(StageOperands(program, RestageAttention));
  RETURN_IF_ERROR(StageOperands(program, RestageBoxes));
  return TaskList(program, target).Compile();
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

Target WithOptions(Target target, const Options& options) {
  if (options.capability) target = LimitedTo(target, *options.capability);
  target.conv_path = std::max(target.conv_path, options.conv_path);
  target.conv_choices = options.conv_choices;
  return target;
}

absl::StatusOr<std::unique_ptr<Backend>> MakeBackend(const Options& options) {
  if (options.capability.value_or(kOldestCapability) < kOldestCapability) {
    return absl::InvalidArgumentError(absl::StrCat("capability is ", *options.capability,
                                                   "; it must be at least ", kOldestCapability));
  }
  ASSIGN_OR_RETURN(Gpu gpu, OpenGpu());
  gpu.target = WithOptions(gpu.target, options);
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
