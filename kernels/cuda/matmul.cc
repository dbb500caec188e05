#include "kernels/cuda/matmul.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "kernels/cuda/tasks.h"
#include "kernels/cuda/views.h"

namespace convlane::cuda {
namespace {

MatMulParams ParamsFor(const Step& step, int tile) {
  const View& a = step.input(0).view;
  const View& b = step.input(1).view;
  const View& y = step.output().view;
  const int rows = y.rank() - 2;
  const int columns = y.rank() - 1;
  const auto factor = [&](const View& view, int lines, int depth) {
    MatMulParams::Factor result{.lines = static_cast<int>(view.shape[lines]),
                                .line_stride = static_cast<int>(view.strides[lines]),
                                .depth_stride = static_cast<int>(view.strides[depth]),
                                .tiles = Divisor(CeilDiv(view.shape[lines], tile))};
    // A ragged end is read value by value, so only alignment matters.
    const int inner = result.along_depth() ? depth : lines;
    result.packed = HasPacks(view.Sliced(inner, 0, kFloatLanes), inner, kFloatLanes);
    return result;
  };
  return {.a = factor(a, rows, columns),
          .b = factor(b, columns, rows),
          .y_row_stride = static_cast<int>(y.strides[rows]),
          .y_column_stride = static_cast<int>(y.strides[columns]),
          .depth = static_cast<int>(a.shape[columns]),
          .batch = MakeWalk<3>(Part({y, a, b}, {rows, columns}).others)};
}

int TileCount(const MatMulParams& params) {
  return params.batch.count * params.a.tiles.value() * params.b.tiles.value();
}

}  // namespace

void OfferKernels(const MatMul&, TaskBuilder& task) {
  const Step& step = task.step();
  const auto offer = [&](std::string name, void (*kernel)(MatMulParams), int tile) {
    const MatMulParams params = ParamsFor(step, tile);
    task.Offer(
        task.Launching(std::move(name), kernel,
                       {.blocks = dim3(TileCount(params)), .threads = dim3(MatMulParams::kThreads)},
                       params, [step](MatMulParams& bound, const Bindings& bindings) {
                         bound.a.array = ArrayOf(step.input(0), bindings);
                         bound.b.array = ArrayOf(step.input(1), bindings);
                         bound.y = ArrayOf(step.output(), bindings);
                       }));
  };
  if (step.input(0).view.dtype == DType::kFloat16 && step.input(1).view.dtype == DType::kFloat16) {
    return offer("matmul mma 64x64", HalfMatMulKernel(), MatMulParams::kLargeTile);
  }
  std::array tiles = {MatMulParams::kLargeTile, MatMulParams::kSmallTile};
  if (TileCount(ParamsFor(step, tiles[0])) < task.target().multiprocessors / 2) {
    std::swap(tiles[0], tiles[1]);
  }
  for (const int tile : tiles)
    offer(absl::StrCat("matmul ", tile, "x", tile), MatMulKernel(tile), tile);
}

}  // namespace convlane::cuda
