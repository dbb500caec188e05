#include "kernels/cuda/common/tasks.h"

#include <algorithm>

#include "absl/status/status_macros.h"

namespace convlane::cuda {

TaskBuilder::TaskBuilder(Program& program, std::vector<int> steps, const Target& target)
    : program_(program), target_(target), task_{.provider = "cuda", .steps = std::move(steps)} {
  for (const int index : task_.steps) {
    const Step& step = program.steps[index];
    for (int i = 0; i < std::ssize(step.inputs()); ++i) {
      const bool made_here = std::ranges::any_of(
          task_.writes, [&](const Operand& output) { return MayOverlap(output, step.input(i)); });
      if (!made_here && !IsWeights(step.op(), i)) task_.reads.push_back(step.input(i));
    }
    task_.writes.insert(task_.writes.end(), step.outputs().begin(), step.outputs().end());
  }
}

Operand TaskBuilder::AddWorkspace(DType dtype, int64_t elements) {
  return task_.writes.emplace_back(program_.AddBuffer(
      Buffer::Role::kTemporary, {.dtype = dtype, .shape = {elements}, .strides = {1}}));
}

Grid TaskBuilder::GridFor(int64_t count) const {
  int threads = 256;
  while (threads > 64 && count < int64_t{threads} * target_.multiprocessors) threads /= 2;
  return {.blocks = dim3(CeilDiv(count, threads)), .threads = dim3(threads)};
}

Kernel Then(Kernel first, Kernel second) {
  return {first.name + ", " + second.name,
          [first = std::move(first.run),
           second = std::move(second.run)](const Bindings& bindings) -> absl::Status {
            RETURN_IF_ERROR(first(bindings));
            return second(bindings);
          }};
}

}  // namespace convlane::cuda
