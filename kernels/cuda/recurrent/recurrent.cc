#include "kernels/cuda/recurrent/recurrent.h"

#include <algorithm>

#include "kernels/cuda/common/tasks.h"

namespace convlane::cuda {
namespace {

RecurrentParams::Strides StridesOf(const Operand& operand) {
  RecurrentParams::Strides strides;
  std::ranges::copy(operand.view.strides, strides.of.begin());
  return strides;
}

Packing OneAfterAnother(const Operand& weights, const Operand& extras) {
  return {.format = "cuda recurrent weights",
          .constants = {weights.buffer, extras.buffer},
          .bytes = weights.view.type().bytes() + extras.view.type().bytes(),
          .pack = [](std::span<const Tensor> constants, std::span<std::byte> packed) {
            auto next = packed.begin();
            for (const Tensor& each : constants) next = std::ranges::copy(each.bytes(), next).out;
            return absl::OkStatus();
          }};
}

}  // namespace

void OfferKernels(const Recurrent& op, TaskBuilder& task) {
  const Step& step = task.step();
  const Dims& shape = step.input().view.shape;
  const RecurrentParams params{
      .op = op,
      .places = static_cast<int>(shape[1]),
      .directions = static_cast<int>(shape[2]),
      .units = static_cast<int>(shape[3] / op.gates()),
      .input_strides = StridesOf(step.input()),
      .state_strides = StridesOf(step.input(Recurrent::kStates)),
      .y_strides = StridesOf(step.output()),
      .length_stride = static_cast<int>(step.input(Recurrent::kLengths).view.strides[0])};
  const Grid grid{
      .blocks = dim3(shape[0] * shape[2]),
      .threads = dim3(std::min<int64_t>(RoundUp(shape[3], 32), RecurrentParams::kMaxThreads)),
      .shared_bytes = params.shared_bytes()};
  task.AddPacking(OneAfterAnother(step.input(Recurrent::kWeights), step.input(Recurrent::kExtras)));
  task.Offer(task.Launching("a block for each sequence", RecurrentKernel(op.cell), grid, params,
                            [step](RecurrentParams& bound, const Bindings& bindings) {
                              bound.inputs = bindings.Address<float>(step.input());
                              bound.weights = reinterpret_cast<const float*>(bindings.packed[0]);
                              bound.states =
                                  bindings.Address<float>(step.input(Recurrent::kStates));
                              bound.lengths =
                                  bindings.Address<int>(step.input(Recurrent::kLengths));
                              bound.y = ArrayOf(step.output(), bindings);
                            }));
}

}  // namespace convlane::cuda
