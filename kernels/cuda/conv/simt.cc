// Chooses and launches the kernels that take any convolution.
#include <algorithm>

#include "absl/strings/str_cat.h"
#include "kernels/cuda/conv/families.h"
#include "kernels/cuda/conv/simt_kernel.h"
#include "kernels/cuda/conv/weights.h"
#include "kernels/cuda/launch.h"
#include "kernels/ops/arithmetic.h"

namespace convlane::cuda::conv {
namespace {

WeightLayout LayoutOf(const Problem& problem, const Sections& sections) {
  return {.sections = sections,
          .taps = problem.geometry().taps,
          .slab_channels = problem.group_in_channels()};
}

SimtParams ParamsOf(const Problem& problem, const WeightLayout& layout, int tile_channels) {
  const Sections& sections = layout.sections;
  const int tiles_per_section = CeilDiv(sections.out_channels, tile_channels);
  return {.input_is_half = problem.is_half(),
          .epilogue = EpilogueOf(problem, sections),
          .geometry = problem.geometry(),
          .sections = sections,
          .group_in_channels = Divisor(problem.group_in_channels()),
          .group_out_channels = Divisor(problem.group_out_channels()),
          .channel_tiles = Divisor(int64_t{sections.count} * tiles_per_section),
          .tiles_per_section = Divisor(tiles_per_section),
          .terms = static_cast<int>(layout.steps())};
}

Kernel KernelOf(std::string name, SimtKernel kernel, int64_t blocks, const SimtParams& params,
                const Problem& problem, const WeightLayout& layout, const Target& target) {
  const Grid grid{.blocks = static_cast<unsigned>(blocks), .threads = kSimtThreads};
  return {std::move(name), [=](const Bindings& bindings) {
            SimtParams bound = params;
            bound.input = bindings.Address(problem.input);
            bound.weights =
                reinterpret_cast<const float*>(bindings.packed[0] + layout.weights_offset());
            bound.epilogue = Bound(params.epilogue, problem, bindings);
            return LaunchKernel(kernel, grid, bound, target, bindings.stream);
          }};
}

// Clocks for one step, roughly: products, gathering, and a wait that other blocks hide.
double Cost(const SimtTile& tile, int64_t blocks, const Target& target) {
  const double each = tile.pixels * (tile.channels / 6.0 + 4) + tile.channels;
  return static_cast<double>(CeilDiv(blocks, target.multiprocessors)) * each + 400;
}

}  // namespace

Choices MakeSimt(const Problem& problem, const Target& target) {
  const WeightLayout layout = LayoutOf(problem, GroupSections(problem));
  std::vector<std::pair<double, Kernel>> costed;
  for (int index = 0; index < std::ssize(kSimtTiles); ++index) {
    const SimtTile& tile = kSimtTiles[index];
    const SimtParams params = ParamsOf(problem, layout, tile.channels);
    const int64_t blocks =
        CeilDiv(int64_t{params.geometry.pixels}, tile.pixels) * params.channel_tiles.value();
    costed.emplace_back(Cost(tile, blocks, target),
                        KernelOf(absl::StrCat("simt ", tile.pixels, "x", tile.channels),
                                 SimtKernelFor(index), blocks, params, problem, layout, target));
  }
  return {{PackingOf(problem, layout)}, Cheapest(std::move(costed), target.conv_choices)};
}

Choices MakeDirect(const Problem& problem, const Target& target) {
  const WeightLayout layout = LayoutOf(problem, SideBySideSections(problem));
  SimtParams params = ParamsOf(problem, layout, 4);
  params.input_vectors = problem.group_in_channels() == 1 && problem.group_out_channels() == 1 &&
                         problem.in_channels() % 4 == 0 &&
                         PixelsAlign(problem.input.view, 4 * problem.element_bytes());
  const int64_t threads = int64_t{params.geometry.pixels} * params.channel_tiles.value();
  return {{PackingOf(problem, layout)},
          {KernelOf("direct", DirectKernel(), CeilDiv(threads, kSimtThreads), params, problem,
                    layout, target)}};
}

}  // namespace convlane::cuda::conv
