// Chooses and launches the kernels that take any convolution.
#include <algorithm>
#include <cmath>
#include <optional>
#include <vector>

#include "absl/strings/str_cat.h"
#include "kernels/cuda/conv/families.h"
#include "kernels/cuda/conv/simt_kernel.h"
#include "kernels/cuda/conv/weights.h"
#include "kernels/cuda/runtime/launch.h"
#include "kernels/ops/arithmetic.h"

namespace convlane::cuda::conv {
namespace {

SimtParams ParamsOf(const Problem& problem, const WeightLayout& layout, int tile_channels) {
  return {PlainParamsOf(problem, layout, CeilDiv(layout.sections.out_channels, tile_channels)),
          Divisor(problem.group_in_channels()), Divisor(problem.group_out_channels())};
}

std::optional<Kernel> SlidingKernelOf(const Problem& problem, const WeightLayout& layout,
                                      const Target& target) {
  SimtParams params = ParamsOf(problem, layout, 1);
  const Axis& across = params.geometry.axes[0];
  const double column_step =
      1.0 * across.stride * across.dilation * static_cast<double>(across.step);
  const double tap_step =
      1.0 * across.stride * problem.group_in_channels() * layout.sections.packed_rows;
  if (std::max(std::abs(column_step), tap_step) > INT32_MAX) return std::nullopt;
  params.column_step = static_cast<int>(column_step);
  params.tap_step = static_cast<int>(tap_step);
  const int64_t width = across.out.value();
  params.phases = Divisor(std::min<int64_t>(across.dilation, width));
  params.runs =
      Divisor(CeilDiv(width, int64_t{kSlidingRun} * across.dilation) * params.phases.value());
  params.threads = static_cast<int>(params.geometry.pixels / width) * params.runs.value() *
                   problem.out_channels();
  return Launching(
      "sliding",
      SlidingKernel(CeilDiv(int64_t{across.taps.value()}, across.stride), problem.dtype()),
      {.blocks = dim3(CeilDiv(int64_t{params.threads}, kSlidingThreads)),
       .threads = kSlidingThreads},
      params, problem, layout, target);
}

// Clocks for one step, roughly: products, gathering, and a wait that other blocks hide.
double Cost(const SimtTile& tile, int64_t blocks, const Target& target) {
  const double each = tile.pixels * (tile.channels / 6.0 + 4) + tile.channels;
  return static_cast<double>(CeilDiv(blocks, target.multiprocessors)) * each + 400;
}

}  // namespace

Choices MakeSimt(const Problem& problem, const Target& target) {
  const WeightLayout layout = FloatLayout(problem, GroupSections(problem));
  std::vector<std::pair<double, Kernel>> costed;
  for (int index = 0; index < std::ssize(kSimtTiles); ++index) {
    const SimtTile& tile = kSimtTiles[index];
    const SimtParams params = ParamsOf(problem, layout, tile.channels);
    const int64_t blocks =
        CeilDiv(int64_t{params.geometry.pixels}, tile.pixels) * params.channel_tiles.value();
    costed.emplace_back(
        Cost(tile, blocks, target),
        Launching(absl::StrCat("simt ", tile.pixels, "x", tile.channels), SimtKernelFor(index),
                  {.blocks = dim3(blocks), .threads = kSimtThreads}, params, problem, layout,
                  target));
  }
  return {{PackingOf(problem, layout)}, Cheapest(std::move(costed), target.conv_choices)};
}

Choices MakeDirect(const Problem& problem, const Target& target) {
  const WeightLayout layout = FloatLayout(problem, SideBySideSections(problem));
  SimtParams params = ParamsOf(problem, layout, 4);
  params.input_vectors = problem.group_in_channels() == 1 && problem.group_out_channels() == 1 &&
                         problem.in_channels() % 4 == 0 &&
                         PixelsAlign(problem.input.view, 4 * problem.element_bytes());
  const int64_t threads = int64_t{params.geometry.pixels} * params.channel_tiles.value();
  std::vector kernels = {
      Launching("direct", DirectKernel(),
                {.blocks = dim3(CeilDiv(threads, kSimtThreads)), .threads = kSimtThreads}, params,
                problem, layout, target)};
  // Sliding gains when taps share loads, and when a warp's lanes read different channels.
  const bool slides = problem.groups() > 1 && params.geometry.taps > 1;
  if (const std::optional<Kernel> sliding = SlidingKernelOf(problem, layout, target)) {
    kernels.insert(slides ? kernels.begin() : kernels.end(), *sliding);
  }
  return {{PackingOf(problem, layout)}, std::move(kernels)};
}

}  // namespace convlane::cuda::conv
