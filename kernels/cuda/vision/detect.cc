// Launches the kernels that decode, select and gather boxes.
#include "kernels/cuda/vision/detect.h"

#include <algorithm>
#include <cstdlib>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <variant>

#include "absl/log/check.h"
#include "kernels/cuda/common/tasks.h"

namespace convlane::cuda {
namespace {

using Params = DetectParams;

struct Operands {
  Operand table;
  std::optional<Operand> head;
  Operand ranks;
  Operand boxes;
  Operand classes;
  std::optional<Operand> chosen;
  std::optional<Operand> result;

  unsigned frames() const { return static_cast<unsigned>(table.view.shape[0]); }
};

// Of SelectBoxes or GatherBoxes.
Operands TableAndCandidates(const Step& step) {
  return {.table = step.input(SelectBoxes::kTable),
          .ranks = step.input(SelectBoxes::kRanks),
          .boxes = step.input(SelectBoxes::kBoxes),
          .classes = step.input(SelectBoxes::kClasses)};
}

Operands GatherOperands(const Step& step) {
  Operands operands = TableAndCandidates(step);
  operands.head = step.input(GatherBoxes::kHead);
  operands.chosen = step.input(GatherBoxes::kChosen);
  operands.result = step.output();
  return operands;
}

void Offer(std::string name, DetectKernel kernel, const Grid& grid, Params shape,
           const Operands& operands, TaskBuilder& task) {
  CHECK_EQ(operands.table.view.strides[1], 1);
  shape.table.row_stride = operands.table.view.strides[0];
  shape.slots = static_cast<int>(operands.ranks.view.shape[1]);
  if (operands.head) {
    const View& head = operands.head->view;
    shape.channels_adjacent = std::abs(head.strides[2]) < std::abs(head.strides[1]);
    shape.anchors = static_cast<int>(head.shape[1]);
    shape.head_frame_stride = head.strides[0];
    shape.anchor_stride = head.strides[1];
    shape.channel_stride = head.strides[2];
  }
  if (operands.result) {
    const Dims& strides = operands.result->view.strides;
    shape.result_frame_stride = strides[0];
    shape.result_row_stride = strides[1];
    shape.result_column_stride = strides[2];
  }
  const auto bind = [operands](Params& params, const Bindings& bindings) {
    params.table.words = bindings.Address<int64_t>(operands.table);
    params.ranks = bindings.Address<uint32_t>(operands.ranks);
    params.boxes = bindings.Address<Box>(operands.boxes);
    params.classes = bindings.Address<int>(operands.classes);
    if (operands.head) params.head = ArrayOf(*operands.head, bindings);
    if (operands.chosen) params.chosen = bindings.Address<int>(*operands.chosen);
    if (operands.result) params.result = bindings.Address<float>(*operands.result);
  };
  task.Offer(task.Launching(std::move(name), kernel, grid, shape, bind));
}

}  // namespace

std::optional<View> RestageBoxes(const Step& step, bool is_output, int index) {
  const bool decodes = std::holds_alternative<DecodeBoxes>(step.op());
  const bool selects = std::holds_alternative<SelectBoxes>(step.op());
  const bool gathers = std::holds_alternative<GatherBoxes>(step.op());
  const bool must_be_dense = is_output ? decodes || selects
                                       : (selects || gathers) && index >= GatherBoxes::kRanks &&
                                             index <= GatherBoxes::kChosen;
  if (!must_be_dense) return std::nullopt;
  const View& view = (is_output ? step.output(index) : step.input(index)).view;
  if (view.IsDense() && view.offset * SizeOf(view.dtype) % kPackBytes == 0) return std::nullopt;
  return View::Dense(view.type());
}

std::vector<int> MatchSelectAndGather(const Program& program, int first,
                                      const std::vector<bool>& taken) {
  if (first + 1 == std::ssize(program.steps) || taken[first + 1]) return {};
  const Step& select = program.steps[first];
  const Step& gather = program.steps[first + 1];
  const bool fuses =
      std::holds_alternative<SelectBoxes>(select.op()) &&
      std::holds_alternative<GatherBoxes>(gather.op()) &&
      gather.input(GatherBoxes::kChosen) == select.output() &&
      std::ranges::equal(select.inputs(), std::span(gather.inputs()).first(GatherBoxes::kChosen));
  return fuses ? std::vector{first, first + 1} : std::vector<int>{};
}

void OfferKernels(const DecodeBoxes& op, TaskBuilder& task) {
  const Step& step = task.step();
  const Operands operands{.table = step.input(0),
                          .head = step.input(1),
                          .ranks = step.output(0),
                          .boxes = step.output(1),
                          .classes = step.output(2)};
  static_assert(Params::kAnchorsPerBlock % Detect::kSlotMultiple == 0);
  const int64_t groups = CeilDiv(step.input(1).view.shape[1], Params::kAnchorsPerBlock);
  Offer("decode boxes", GetDecodeKernel(),
        {.blocks = dim3(groups, operands.frames()),
         .threads = dim3(Params::kAnchorsPerBlock * Params::kThreadsPerAnchor)},
        {.op = op.detect}, operands, task);
}

void OfferKernels(const SelectBoxes& op, TaskBuilder& task) {
  const bool gathers = task.step_count() > 1;
  Operands operands = gathers ? GatherOperands(task.step(1)) : TableAndCandidates(task.step());
  operands.chosen = task.step().output();
  Offer(gathers ? "select and gather boxes" : "select boxes", GetSelectKernel(),
        {.blocks = dim3(operands.frames()),
         .threads = dim3(Params::kSelectThreads),
         .shared_bytes = sizeof(SelectShared)},
        {.op = gathers ? std::get<GatherBoxes>(task.step(1).op()).detect : Detect{}, .select = op},
        operands, task);
}

void OfferKernels(const GatherBoxes& op, TaskBuilder& task) {
  const Operands operands = GatherOperands(task.step());
  Offer("gather boxes", GetGatherKernel(),
        {.blocks = dim3(operands.frames()), .threads = dim3(Params::kSelectThreads)},
        {.op = op.detect}, operands, task);
}

}  // namespace convlane::cuda
