#include "kernels/cpu/backend.h"

#include <algorithm>
#include <utility>
#include <variant>

#include "absl/status/status_macros.h"
#include "kernels/backend/staging.h"
#include "kernels/cpu/device.h"
#include "kernels/cpu/planners.h"
#include "kernels/host/loops.h"
#include "kernels/host/parallel.h"
#include "kernels/host/run.h"

namespace convlane::cpu {
namespace {

template <class T>
bool Is(const Step& step) {
  return std::holds_alternative<T>(step.op());
}

std::optional<View> RestageOperand(const Step& step, bool is_output, int index) {
  const View& view = (is_output ? step.output(index) : step.input(index)).view;
  if (Is<Conv>(step)) return RestageConv(view);
  if (Is<MatMul>(step)) return RestageMatMul(step, view);
  if (Is<Attention>(step) && index < Attention::kBias) return RestageAttention(view);
  if (Is<Pool>(step)) return RestagePool(view);
  if (is_output && IsTranscendental(step)) return RestageTranscendental(view);
  return std::nullopt;
}

template <class Primitive>
absl::StatusOr<Task> Plan(const Primitive&, Program& program, const Step& step) {
  static_assert(host::HasLoop<Primitive>, "a primitive needs a host loop, or a Plan of its own");
  if (IsTranscendental(step)) return PlanTranscendental(program, step);
  return TaskFor(step, {"tiles", [step](const Bindings& bindings) {
                          host::Run(step, bindings.buffers);
                          return absl::OkStatus();
                        }});
}
absl::StatusOr<Task> Plan(const Conv&, Program& program, const Step& step) {
  return PlanConv(program, step);
}
absl::StatusOr<Task> Plan(const MatMul&, Program& program, const Step& step) {
  return PlanMatMul(program, step);
}
absl::StatusOr<Task> Plan(const Attention&, Program&, const Step& step) {
  return PlanAttention(step);
}
absl::StatusOr<Task> Plan(const Pool&, Program&, const Step& step) { return PlanPool(step); }
absl::StatusOr<Task> Plan(const Filter&, Program&, const Step& step) { return PlanFilter(step); }

absl::StatusOr<Task> PlanStep(Program& program, const Step& step) {
  return std::visit([&](const auto& op) { return Plan(op, program, step); }, step.op());
}

bool NeedsThreads(const Step& step) {
  if (!Is<Copy>(step)) return true;
  const View& from = step.input(0).view;
  const View& to = step.output(0).view;
  return !from.IsDense() || !to.IsDense() || from.dtype != to.dtype ||
         to.BytesNeeded() >= kCopyWorthThreads;
}

void MoveToLeader(Kernel& kernel) {
  kernel.run = [run = std::move(kernel.run)](const Bindings& bindings) {
    absl::Status status;
    host::RunOnLeader([&] { status = run(bindings); });
    return status;
  };
}

class CpuBackend : public Backend {
 public:
  std::string_view name() const override { return "cpu"; }
  Device& device() const override { return *device_; }
  LayoutRules layout_rules() const override { return {}; }

  absl::StatusOr<Compiled> Compile(Program program) const override {
    RETURN_IF_ERROR(StageOperands(program, RestageOperand));
    std::vector<Task> tasks;
    for (int i = 0; i < std::ssize(program.steps); ++i) {
      ASSIGN_OR_RETURN(Task task, PlanStep(program, program.steps[i]));
      task.steps = {i};
      if (NeedsThreads(program.steps[i])) std::ranges::for_each(task.kernels, MoveToLeader);
      tasks.push_back(std::move(task));
    }
    return Compiled{std::move(program), std::move(tasks)};
  }

 private:
  std::unique_ptr<Device> device_ = MakeDevice();
};

}  // namespace

Task TaskFor(const Step& step, Kernel kernel) {
  return {.provider = "cpu",
          .reads = step.inputs(),
          .writes = step.outputs(),
          .kernels = {std::move(kernel)}};
}

std::unique_ptr<Backend> MakeBackend() { return std::make_unique<CpuBackend>(); }

}  // namespace convlane::cpu
