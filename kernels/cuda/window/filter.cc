#include "kernels/cuda/window/filter.h"

#include <algorithm>
#include <optional>

#include "absl/strings/str_cat.h"
#include "kernels/cuda/common/tasks.h"
#include "kernels/cuda/common/views.h"

namespace convlane::cuda {
namespace {

struct Shape {
  int threads;
  int streamed_runs;  // 0 for the tiled kernel.
};

// Best first, as measured on an H100 with 1080p RGB frames.
constexpr Shape kStreamingShapes[] = {{128, 1}, {128, 2}};
// The last fits 64 KiB with any taps, once its chunk is a single channel.
constexpr Shape kTiledShapes[] = {{256, 0}, {128, 0}, {64, 0}};

Packing PackTaps(const Operand& taps, const FilterParams& params) {
  const int64_t sets = taps.view.shape[0];
  const int rows = params.tap_rows;
  const int columns = params.tap_columns;
  const int pitch = 4 * params.tap_quads;
  return {.format = absl::StrCat("cuda filter taps ", ToString(taps.view.shape)),
          .constants = {taps.buffer},
          .bytes = sets * columns * params.tap_quads * kPackBytes,
          .pack = [=](std::span<const Tensor> constants, std::span<std::byte> packed) {
            const std::span<const float> from = constants[0].values<float>();
            auto* to = reinterpret_cast<float*>(packed.data());
            for (int64_t set = 0; set < sets; ++set) {
              for (int column = 0; column < columns; ++column) {
                for (int row = 0; row < pitch; ++row) {
                  *to++ = row < rows ? from[(set * rows + row) * columns + column] : 0;
                }
              }
            }
            return absl::OkStatus();
          }};
}

// With the most interleaved channels that fit.
std::optional<FilterParams> Tiled(FilterParams params, const Shape& shape,
                                  const TaskBuilder& task) {
  const View& x = task.step().input().view;
  const View& y = task.step().output().view;
  for (int chunk = ChunkOf(x, 8); chunk >= 1; chunk /= 2) {
    const bool streams = shape.streamed_runs > 0;
    const int halo = (params.tap_columns - 1) * chunk;
    if (streams && halo > shape.threads / 2) continue;
    // Whole 32-byte sectors.
    const int room = shape.threads - (streams ? RoundUp(halo, 8) : 0);
    const int columns = static_cast<int>(std::min<int64_t>(room, y.shape[3] * chunk));
    const int rows = std::max(shape.streamed_runs, 1) * FilterParams::kRun;
    params.strips = MakeStrips(x, y, {.chunk = chunk, .rows = rows, .columns = columns});
    if (streams) {
      params.columns_read = RoundUp(columns + halo, 32);
      params.quads_read = (rows - FilterParams::kRun) / 4 + FilterParams::kStreamedQuads;
      params.column_quads = FilterParams::kStreamedQuads;
      params.kept_tap_quads =
          (params.set_quads == 0 ? 1 : chunk) * params.tap_columns * params.tap_quads;
    } else {
      params.columns_read = columns + halo;
      params.quads_read =
          std::max(CeilDiv(rows + params.tap_rows - 1, 4), FilterParams::kTiledQuads);
      params.column_quads = params.quads_read | 1;
    }
    if (params.shared_bytes() <= task.target().shared_bytes_per_block) return params;
  }
  return std::nullopt;
}

}  // namespace

void OfferKernels(const Filter& op, TaskBuilder& task) {
  const Step& step = task.step();
  const Dims& taps = step.input(1).view.shape;
  FilterParams common{.tap_rows = static_cast<int>(taps[1]),
                      .tap_columns = static_cast<int>(taps[2]),
                      .tap_quads = static_cast<int>(CeilDiv(taps[1], 4)),
                      .border = op.border,
                      .x_strides = StridesOf(step.input().view),
                      .y_strides = StridesOf(step.output().view)};
  if (taps[0] > 1) common.set_quads = common.tap_columns * common.tap_quads;
  task.AddPacking(PackTaps(step.input(1), common));

  const bool streams = common.tap_rows <= FilterParams::kStreamedTapRows;
  for (const Shape& shape : streams ? std::span<const Shape>(kStreamingShapes) : kTiledShapes) {
    const std::optional<FilterParams> params = Tiled(common, shape, task);
    if (!params) continue;

    task.Offer(
        task.Launching(absl::StrCat(streams ? "streaming filter " : "filter ", shape.threads, "x",
                                    params->strips.tile_rows),
                       FilterKernel(streams),
                       {.blocks = dim3(TileCount(params->strips, step.output().view)),
                        .threads = dim3(std::min(shape.threads, RoundUp(params->columns_read, 32))),
                        .shared_bytes = params->shared_bytes()},
                       *params, [step](FilterParams& bound, const Bindings& bindings) {
                         BindXY(step.input(), step.output())(bound, bindings);
                         bound.taps = reinterpret_cast<const float*>(bindings.packed[0]);
                       }));
  }
}

}  // namespace convlane::cuda
