#include "kernels/cuda/filter.h"

#include <algorithm>
#include <optional>

#include "absl/strings/str_cat.h"
#include "kernels/cuda/tasks.h"
#include "kernels/cuda/views.h"

namespace convlane::cuda {
namespace {

// Up to this many taps, memory is the limit and not arithmetic.
constexpr int kMostLightTaps = 49;

struct Shape {
  int threads;
  int runs;
  bool halo_has_threads;  // The tile is narrowed so that a thread loads just one column.
};

// Best first. The last of each fits 64 KiB with any taps, once its chunk is a single channel.
constexpr std::array kLightShapes =
    std::to_array<Shape>({{256, 1, true}, {128, 1, true}, {64, 1, false}});
constexpr std::array kHeavyShapes =
    std::to_array<Shape>({{256, 1, false}, {256, 1, true}, {128, 1, false}, {64, 1, false}});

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
    const int halo = shape.halo_has_threads ? RoundUp((params.tap_columns - 1) * chunk, 8) : 0;
    if (halo > shape.threads / 2) continue;
    const int64_t columns = std::min<int64_t>(shape.threads - halo, y.shape[3] * chunk);
    params.strips = MakeStrips(x, y,
                               {.chunk = chunk,
                                .rows = shape.runs * FilterParams::kRun,
                                .columns = static_cast<int>(columns)});
    params.columns_read = params.strips.tile_columns + (params.tap_columns - 1) * chunk;
    params.quads_read = std::max(CeilDiv(params.strips.tile_rows + params.tap_rows - 1, 4),
                                 FilterParams::QuadsPerFetch(params.is_short()));
    params.column_quads = params.quads_read | 1;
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

  const bool light = taps[1] * taps[2] <= kMostLightTaps;
  for (const Shape& shape : light ? std::span<const Shape>(kLightShapes) : kHeavyShapes) {
    std::optional<FilterParams> params = Tiled(common, shape, task);
    if (!params) continue;
    for (int ahead : {0, 128, 256, 448}) {
      params->prefetch_rows = ahead;
      task.Offer(task.Launching(
          absl::StrCat("filter ", params->strips.tile_columns, "+", ahead),
          FilterKernel(params->is_short()),
          {.blocks = dim3(TileCount(params->strips, step.output().view)),
           .threads = dim3(std::min(shape.threads, RoundUp(params->columns_read, 32))),
           .shared_bytes = params->shared_bytes()},
          *params, [step](FilterParams& bound, const Bindings& bindings) {
            BindXY(step.input(), step.output())(bound, bindings);
            bound.taps = reinterpret_cast<const float*>(bindings.packed[0]);
          }));
    }
  }
}

}  // namespace convlane::cuda
