// Each family's choice of kernels for a step, and what those choices share.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "kernels/backend/task.h"
#include "kernels/cuda/common/walk.h"
#include "kernels/cuda/runtime/launch.h"
#include "kernels/cuda/target.h"
#include "kernels/ops/arithmetic.h"

namespace convlane::cuda {

// A task in the making. It starts with the operands of its steps, and no kernels. A step that reads
// another's result must read nothing else in that operand.
class TaskBuilder {
 public:
  TaskBuilder(Program& program, std::vector<int> steps, const Target& target);

  const Target& target() const { return target_; }
  int step_count() const { return static_cast<int>(task_.steps.size()); }
  const Step& step(int index = 0) const { return program_.steps[task_.steps[index]]; }

  Operand AddWorkspace(DType dtype, int64_t elements);
  void AddPacking(Packing packing) { task_.packings.push_back(std::move(packing)); }
  // The expected fastest first.
  void Offer(Kernel kernel) { task_.kernels.push_back(std::move(kernel)); }
  void Offer(std::vector<Kernel> kernels) {
    for (Kernel& kernel : kernels) Offer(std::move(kernel));
  }

  // One launch. `bind(params, bindings)` fills in the addresses.
  template <class Params, class Bind>
  Kernel Launching(std::string name, void (*kernel)(Params), const Grid& grid, const Params& params,
                   const Bind& bind) const {
    return {std::move(name), [=, target = target_](const Bindings& bindings) {
              Params bound = params;
              bind(bound, bindings);
              return LaunchKernel(kernel, grid, bound, target, bindings.stream);
            }};
  }

  // A thread for each of `count` items, in blocks small enough to reach every multiprocessor.
  Grid GridFor(int64_t count) const;

  Task Build() && { return std::move(task_); }

 private:
  Program& program_;
  Target target_;
  Task task_;
};

// Runs `first` and then `second`.
Kernel Then(Kernel first, Kernel second);

inline Array ArrayOf(const Operand& operand, const Bindings& bindings) {
  return {bindings.Address(operand), operand.view.dtype};
}

// Fills in the parameters `x` and `y`.
inline auto BindXY(const Operand& x, const Operand& y) {
  return [x, y](auto& params, const Bindings& bindings) {
    params.x = ArrayOf(x, bindings);
    params.y = ArrayOf(y, bindings);
  };
}

// The steps from `first` on that one launch does, or none. `taken` ones are left out.
std::vector<int> MatchCopies(const Program& program, int first, const std::vector<bool>& taken);
std::vector<int> MatchPools(const Program& program, int first, const std::vector<bool>& taken);
// A mean, the two layers that make gates of it, and the product.
std::vector<int> MatchSqueezeExcite(const Program& program, int first,
                                    const std::vector<bool>& taken);
void OfferSqueezeExcite(TaskBuilder& task);
std::vector<int> MatchSelectAndGather(const Program& program, int first,
                                      const std::vector<bool>& taken);

// A Restage for the candidates and the chosen slots of the three primitives on boxes.
std::optional<View> RestageBoxes(const Step& step, bool is_output, int index);

// For families that end in a reduction, or are one of another view. The expected fastest first.
std::vector<Kernel> ReduceKernels(const Reduce& op, const Operand& x, const Operand& y,
                                  TaskBuilder& task);

// `op` is that of the task's first step.
void OfferKernels(const Attention& op, TaskBuilder& task);
void OfferKernels(const Copy& op, TaskBuilder& task);
void OfferKernels(const DecodeBoxes& op, TaskBuilder& task);
void OfferKernels(const Elementwise& op, TaskBuilder& task);
void OfferKernels(const Filter& op, TaskBuilder& task);
void OfferKernels(const Gather& op, TaskBuilder& task);
void OfferKernels(const GatherBoxes& op, TaskBuilder& task);
void OfferKernels(const GridSample& op, TaskBuilder& task);
void OfferKernels(const Interpolate& op, TaskBuilder& task);
void OfferKernels(const MatMul& op, TaskBuilder& task);
void OfferKernels(const Normalize& op, TaskBuilder& task);
void OfferKernels(const Pool& op, TaskBuilder& task);
void OfferKernels(const PrepareFrame& op, TaskBuilder& task);
void OfferKernels(const Recurrent& op, TaskBuilder& task);
void OfferKernels(const Reduce& op, TaskBuilder& task);
void OfferKernels(const SelectBoxes& op, TaskBuilder& task);
void OfferKernels(const Softmax& op, TaskBuilder& task);
void OfferKernels(const TopK& op, TaskBuilder& task);

}  // namespace convlane::cuda
