#include "kernels/cuda/vision/vision.h"

#include <algorithm>
#include <cstdlib>
#include <utility>
#include <variant>

#include "absl/log/check.h"
#include "absl/status/status_macros.h"
#include "kernels/cuda/runtime/launch.h"
#include "kernels/cuda/vision/kernels.h"
#include "kernels/ops/arithmetic.h"

namespace convlane::cuda {
namespace {

FrameTable TableAt(const Operand& table, const Bindings& bindings) {
  return {bindings.Address<int64_t>(table), table.view.strides[0]};
}

Grid PrepareFrameGrid(const PrepareFrame& op, int frames) {
  if (!op.antialiases()) {
    using Params = PrepareFrameParams;
    return {
        .blocks = dim3(CeilDiv(op.width, Params::kThreadsAcross),
                       CeilDiv(op.height, Params::kThreadsDown * Params::kRowsPerThread), frames),
        .threads = dim3(Params::kThreadsAcross, Params::kThreadsDown)};
  }
  const auto tiles = [](int across, int down) {
    return CeilDiv(across, ResampleShared::kTileColumns) * CeilDiv(down, ResampleShared::kTileRows);
  };
  // Any frame may be one that is transposed.
  return {
      .blocks = dim3(std::max(tiles(op.width, op.height), tiles(op.height, op.width)), 1, frames),
      .threads = dim3(ResampleShared::kThreads),
      .shared_bytes = sizeof(ResampleShared)};
}

Task PrepareFrameTask(const PrepareFrame& op, const Step& step, int index, const Target& target) {
  using Params = PrepareFrameParams;
  const View& view = step.output().view;
  const Params shape{.op = op,
                     .is_half = view.dtype == DType::kFloat16,
                     .frame_stride = view.strides[0],
                     .channel_stride = view.strides[1],
                     .row_stride = view.strides[2],
                     .column_stride = view.strides[3]};
  const Grid grid = PrepareFrameGrid(op, static_cast<int>(view.shape[0]));
  const PrepareFrameKernel kernel =
      op.antialiases()
          ? GetResampleKernel()
          : GetPrepareFrameKernel(op.interpolation == PrepareFrame::Interpolation::kLinearWarp);
  const auto run = [=, table = step.input(), result = step.output()](const Bindings& bindings) {
    Params params = shape;
    params.table = TableAt(table, bindings);
    params.result = bindings.Address(result);
    return LaunchKernel(kernel, grid, params, target, bindings.stream);
  };
  return {.provider = "cuda",
          .steps = {index},
          .reads = step.inputs(),
          .writes = step.outputs(),
          .kernels = {{op.antialiases() ? "antialiased" : "bilinear", run}}};
}

absl::StatusOr<std::vector<Task>> DetectTasks(const Detect& op, Program& program, int index,
                                              const Target& target) {
  using Params = DetectParams;
  const Operand table = program.steps[index].input(0);
  const Operand head = program.steps[index].input(1);
  const Operand result = program.steps[index].output();
  const int64_t frames = head.view.shape[0];
  const int anchors = static_cast<int>(head.view.shape[1]);
  const Params shape{
      .op = op,
      .is_half = head.view.dtype == DType::kFloat16,
      .channels_adjacent = std::abs(head.view.strides[2]) < std::abs(head.view.strides[1]),
      .anchors = anchors,
      .head_frame_stride = head.view.strides[0],
      .anchor_stride = head.view.strides[1],
      .channel_stride = head.view.strides[2],
      .slots = RoundUp(anchors, Params::kAnchorsPerBlock) * op.classes_per_anchor,
      .result_frame_stride = result.view.strides[0],
      .result_row_stride = result.view.strides[1],
      .result_column_stride = result.view.strides[2]};

  // A box, a rank and a class are six words.
  const int64_t slots = frames * shape.slots;
  ASSIGN_OR_RETURN(const TensorType words, TensorType::Make(DType::kInt32, {6, slots}));
  const Operand workspace = program.AddBuffer(Buffer::Role::kTemporary, View::Dense(words));

  const auto launcher = [&](DetectKernel kernel, const Grid& grid) {
    return [=](const Bindings& bindings) {
      Params params = shape;
      params.table = TableAt(table, bindings);
      params.head = bindings.Address(head);
      params.boxes = bindings.Address<Box>(workspace);
      params.ranks = reinterpret_cast<uint32_t*>(params.boxes + slots);
      params.classes = reinterpret_cast<int*>(params.ranks + slots);
      params.result = bindings.Address<float>(result);
      return LaunchKernel(kernel, grid, params, target, bindings.stream);
    };
  };
  const Grid score{.blocks = dim3(CeilDiv(anchors, Params::kAnchorsPerBlock), frames),
                   .threads = dim3(Params::kAnchorsPerBlock * Params::kThreadsPerAnchor)};
  const Grid select{.blocks = dim3(frames),
                    .threads = dim3(Params::kSelectThreads),
                    .shared_bytes = sizeof(SelectShared)};
  return std::vector<Task>{{.provider = "cuda",
                            .steps = {index},
                            .reads = {table, head},
                            .writes = {workspace},
                            .kernels = {{"score anchors", launcher(GetScoreKernel(), score)}}},
                           {.provider = "cuda",
                            .steps = {index},
                            .reads = {table, head, workspace},
                            .writes = {result},
                            .kernels = {{"select boxes", launcher(GetSelectKernel(), select)}}}};
}

}  // namespace

absl::StatusOr<std::vector<Task>> PlanVision(Program& program, int step, const Target& target) {
  const Step& planned = program.steps[step];
  CHECK_EQ(planned.input(0).view.strides[1], 1);
  if (const auto* prepare = std::get_if<PrepareFrame>(&planned.op())) {
    return std::vector{PrepareFrameTask(*prepare, planned, step, target)};
  }
  return DetectTasks(std::get<Detect>(planned.op()), program, step, target);
}

}  // namespace convlane::cuda
