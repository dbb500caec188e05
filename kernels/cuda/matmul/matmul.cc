#include "kernels/cuda/matmul/matmul.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "kernels/cuda/common/tasks.h"
#include "kernels/cuda/common/views.h"

namespace convlane::cuda {
namespace {

MatMulParams ParamsFor(const Step& step, const View& y, int tile) {
  const View& a = step.input(0).view;
  const View& b = step.input(1).view;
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
          .span = static_cast<int>(a.shape[columns]),
          .batch = MakeWalk<3>(Part({y, a, b}, {rows, columns}).others)};
}

int TileCount(const MatMulParams& params) {
  return params.batch.count * params.a.tiles.value() * params.b.tiles.value();
}

// Into how many parts to split the sums, so that a few tiles still fill the GPU.
int SplitsFor(const MatMulParams& params, const Target& target) {
  constexpr int kLeastSpan = 256;
  const int splits =
      std::min(2 * target.multiprocessors / TileCount(params), params.depth / kLeastSpan);
  return splits < 3 ? 1 : splits;
}

Kernel TiledKernel(std::string name, void (*kernel)(MatMulParams), int tile, TaskBuilder& task) {
  const Step& step = task.step();
  const auto launch = [&](const MatMulParams& params, const Operand& y) {
    const Grid grid{.blocks = dim3(TileCount(params), CeilDiv(params.depth, params.span)),
                    .threads = dim3(MatMulParams::kThreads)};
    return task.Launching(name, kernel, grid, params,
                          [step, y](MatMulParams& bound, const Bindings& bindings) {
                            bound.a.array = ArrayOf(step.input(0), bindings);
                            bound.b.array = ArrayOf(step.input(1), bindings);
                            bound.y = ArrayOf(y, bindings);
                          });
  };
  Operand y = step.output();
  MatMulParams params = ParamsFor(step, y.view, tile);
  const int wanted = y.view.rank() < kMaxRank ? SplitsFor(params, task.target()) : 1;
  if (wanted == 1) return launch(params, y);

  const View sums = View::Dense(y.view.type().WithDType(DType::kFloat32));
  params = ParamsFor(step, sums, tile);
  params.span = RoundUp(CeilDiv(params.depth, wanted), MatMulParams::kLargeTile);
  params.split_stride = static_cast<int>(sums.elements());
  const int splits = CeilDiv(params.depth, params.span);
  absl::StrAppend(&name, " split ", splits);
  Operand parts = task.AddWorkspace(sums.dtype, splits * sums.elements());
  parts.view = sums;
  parts.view.shape.insert(parts.view.shape.begin(), splits);
  parts.view.strides.insert(parts.view.strides.begin(), sums.elements());
  y.view.shape.insert(y.view.shape.begin(), 1);
  y.view.strides.insert(y.view.strides.begin(), 0);
  return Then(launch(params, parts), ReduceKernels({Reduction::kSum, {0}}, parts, y, task).front());
}

bool PrefersDots(const Step& step) {
  constexpr int64_t kTile = MatMulParams::kLargeTile;
  const View& y = step.output().view;
  const int64_t filled = std::min(y.shape[y.rank() - 2], kTile) * std::min(y.shape.back(), kTile);
  return 16 * filled <= kTile * kTile && step.input().view.shape.back() <= kTile / 2;
}

Kernel DotsKernel(const TaskBuilder& task) {
  const Step& step = task.step();
  const View& y = step.output().view;
  View a = step.input(0).view;
  View b = step.input(1).view;
  DotParams params{.depth = static_cast<int>(a.shape.back()),
                   .a_depth_stride = static_cast<int>(std::exchange(a.strides.back(), 0)),
                   .b_depth_stride = static_cast<int>(std::exchange(b.strides[b.rank() - 2], 0))};
  a.shape = b.shape = y.shape;
  params.walk = MakeWalk<3>(Coalesce({y, a, b}));
  return task.Launching("dot products", DotKernel(), task.GridFor(params.walk.count), params,
                        [step](DotParams& bound, const Bindings& bindings) {
                          bound.a = ArrayOf(step.input(0), bindings);
                          bound.b = ArrayOf(step.input(1), bindings);
                          bound.y = ArrayOf(step.output(), bindings);
                        });
}

}  // namespace

void OfferKernels(const MatMul&, TaskBuilder& task) {
  const Step& step = task.step();
  if (PrefersDots(step)) task.Offer(DotsKernel(task));
  if (step.input(0).view.dtype == DType::kFloat16 && step.input(1).view.dtype == DType::kFloat16) {
    return task.Offer(
        TiledKernel("matmul mma 64x64", HalfMatMulKernel(), MatMulParams::kLargeTile, task));
  }
  std::array tiles = {MatMulParams::kLargeTile, MatMulParams::kSmallTile};
  if (TileCount(ParamsFor(step, step.output().view, tiles[0])) <
      task.target().multiprocessors / 2) {
    std::swap(tiles[0], tiles[1]);
  }
  for (const int tile : tiles) {
    task.Offer(
        TiledKernel(absl::StrCat("matmul ", tile, "x", tile), MatMulKernel(tile), tile, task));
  }
}

}  // namespace convlane::cuda
