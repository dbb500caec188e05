#include "kernels/cuda/vision/prepare_frame.h"

#include <algorithm>

#include "absl/log/check.h"
#include "kernels/cuda/common/tasks.h"

namespace convlane::cuda {
namespace {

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

}  // namespace

void OfferKernels(const PrepareFrame& op, TaskBuilder& task) {
  const Operand& table = task.step().input();
  const Operand& result = task.step().output();
  const View& view = result.view;
  CHECK_EQ(table.view.strides[1], 1);
  const PrepareFrameParams shape{.op = op,
                                 .table = {.row_stride = table.view.strides[0]},
                                 .frame_stride = view.strides[0],
                                 .channel_stride = view.strides[1],
                                 .row_stride = view.strides[2],
                                 .column_stride = view.strides[3]};
  const PrepareFrameKernel kernel =
      op.antialiases()
          ? GetResampleKernel()
          : GetPrepareFrameKernel(op.interpolation == PrepareFrame::Interpolation::kLinearWarp);
  task.Offer(task.Launching(op.antialiases() ? "antialiased" : "bilinear", kernel,
                            PrepareFrameGrid(op, static_cast<int>(view.shape[0])), shape,
                            [table, result](PrepareFrameParams& params, const Bindings& bindings) {
                              params.table.words = bindings.Address<int64_t>(table);
                              params.result = ArrayOf(result, bindings);
                            }));
}

}  // namespace convlane::cuda
