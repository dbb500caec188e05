// Launches the Hopper kernel.
#include <algorithm>

#include "absl/status/status_macros.h"
#include "kernels/cuda/conv/families.h"
#include "kernels/cuda/conv/tensor_map.h"
#include "kernels/cuda/conv/wgmma_schedule.h"
#include "kernels/cuda/launch.h"

namespace convlane::cuda::conv {
namespace {

constexpr int kMostGridRows = 65535;

TensorMapSpec InputMap(const Problem& problem, const WgmmaParams& p) {
  const int bytes = problem.element_bytes();
  TensorMapSpec spec{
      .element_bytes = bytes, .row_elements = problem.in_channels(), .box_row_bytes = p.row_bytes};
  const int tile_pixels = p.subtiles_per_tile * kSubtilePixels;
  if (p.load == Load::kRows) {
    const int64_t pixel_bytes = problem.input.view.PixelStride().value() * bytes;
    spec.axes = {{.size = p.geometry.pixels, .stride_bytes = pixel_bytes, .box = tile_pixels}};
    return spec;
  }
  for (int i = 0; i < std::max(problem.spatial_axes(), 2); ++i) {
    const Axis& axis = p.geometry.axes[i];
    spec.axes.push_back({.size = axis.in, .stride_bytes = axis.step * bytes});
    if (p.load == Load::kHalo) {
      spec.axes.back().box = HaloSide(axis);
    } else if (i < problem.spatial_axes()) {
      const Window& window = problem.op.windows[problem.spatial_axes() - 1 - i];
      spec.axes.back().stride = window.stride();
      spec.axes.back().lower_corner = -window.pad_before();
      spec.axes.back().upper_corner = window.pad_after() - (window.span() - 1);
      spec.im2col_pixels = tile_pixels;
    }
  }
  spec.axes.push_back({.size = problem.batch(), .stride_bytes = p.geometry.image_step * bytes});
  return spec;
}

TensorMapSpec WeightsMap(const WeightLayout& layout, const WgmmaSchedule& schedule) {
  const WgmmaParams& p = schedule.params;
  return {.element_bytes = layout.element_bytes(),
          .row_elements = layout.step_elements,
          .box_row_bytes = p.row_bytes,
          .axes = {
              {.size = layout.rows(), .stride_bytes = p.row_bytes, .box = schedule.tile().channels},
              {.size = layout.steps() * layout.planes(),
               .stride_bytes = layout.rows() * p.row_bytes,
               .box = p.terms_per_weight_stage * layout.planes()}}};
}

absl::Status Run(const Problem& problem, const WeightLayout& layout, const WgmmaSchedule& schedule,
                 const Target& target, const Bindings& bindings) {
  WgmmaArguments arguments{.params = schedule.params};
  WgmmaParams& p = arguments.params;
  ASSIGN_OR_RETURN(arguments.input,
                   EncodeTensorMap(InputMap(problem, p), bindings.Address(problem.input)));
  ASSIGN_OR_RETURN(
      arguments.weights,
      EncodeTensorMap(WeightsMap(layout, schedule), bindings.packed[0] + layout.weights_offset()));
  p.epilogue = Bound(p.epilogue, problem, bindings);
  const Grid grid{.blocks = dim3(p.splits.value(), schedule.channel_tiles, schedule.walkers),
                  .threads = schedule.tile().Threads(p.warpgroups),
                  .shared_bytes = schedule.shared_bytes,
                  .cluster = p.splits.value()};
  return LaunchKernel(WgmmaKernelFor(schedule.tile_index, p.epilogue.ending), grid, arguments,
                      target, bindings.stream);
}

}  // namespace

const char* WgmmaRefusal(const Problem& problem, const Target& target) {
  if (target.conv_path != ConvPath::kWgmma || target.capability != 90) return "it is not Hopper";
  const WeightLayout layout = WgmmaWeightLayout(problem);
  if (layout.rows() / kChunkChannels > kMostGridRows) return "too many output channels";
  if (layout.steps() > INT32_MAX / 16) return "the sum is too long";
  // The input may yet be copied, so its own strides must not decide.
  Problem staged = problem;
  staged.input.view = View::ChannelsLast(problem.input.view.type(), 8);
  if (PossibleLoads(staged).empty()) return "the copy engine cannot gather its windows";
  return nullptr;
}

Choices MakeWgmma(const Problem& problem, const Target& target) {
  const WeightLayout layout = WgmmaWeightLayout(problem);
  Choices choices{.packing = PackingOf(problem, layout)};
  for (const WgmmaSchedule& schedule : RankWgmmaSchedules(problem, target)) {
    if (std::ssize(choices.kernels) == target.conv_choices) break;
    choices.kernels.push_back({schedule.Name(), [=](const Bindings& bindings) {
                                 return Run(problem, layout, schedule, target, bindings);
                               }});
  }
  return choices;
}

}  // namespace convlane::cuda::conv
