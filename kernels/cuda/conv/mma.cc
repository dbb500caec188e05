// Chooses and launches the mma.sync kernel.
#include <algorithm>

#include "absl/strings/str_cat.h"
#include "kernels/cuda/conv/families.h"
#include "kernels/cuda/conv/mma_kernel.h"
#include "kernels/cuda/conv/weights.h"
#include "kernels/cuda/launch.h"
#include "kernels/ops/arithmetic.h"

namespace convlane::cuda::conv {
namespace {

// Clocks, roughly. A step takes the longest of its products, its loads and one block's latency.
double Cost(const MmaTile& tile, int64_t blocks, int steps, const Target& target) {
  const double per_multiprocessor = static_cast<double>(CeilDiv(blocks, target.multiprocessors));
  const double products =
      tile.Pixels() * tile.Channels() / (tile.dtype == DType::kFloat16 ? 19.0 : 5.0);
  const double loads = tile.StageBytes() / 40.0;
  const double step = std::max(per_multiprocessor * std::max(products, loads), products + 250);
  return steps * step + per_multiprocessor * tile.slices * tile.chunks * 150;
}

}  // namespace

const char* MmaRefusal(const Problem& problem, const Target& target) {
  if (problem.dtype() == DType::kFloat32 && target.capability < 80) return "the GPU has no TF32";
  if (problem.spatial_axes() > 3) return "there are more than three spatial axes";
  // Covers the padded copy that the input may need, too.
  const int64_t padded_bytes = View::ChannelsLast(problem.input.view.type(), 8).BytesNeeded();
  if (std::max(problem.input.view.BytesNeeded(), padded_bytes) > UINT32_MAX) {
    return "the input spans more than 4 GiB";
  }
  return nullptr;
}

Choices MakeMma(const Problem& problem, const Target& target) {
  const Sections sections = JoinedSections(problem);
  const Geometry geometry = problem.geometry();
  const int vector_channels = 16 / problem.element_bytes();
  const WeightLayout layout{.dtype = problem.dtype(),
                            .kind = WeightLayout::Kind::kTensorCores,
                            .sections = sections,
                            .taps = geometry.taps,
                            .slab_channels = RoundUp(sections.in_channels, vector_channels),
                            .step_elements = kMmaRowBytes / problem.element_bytes()};
  std::vector<std::pair<double, Kernel>> costed;
  for (int index = 0; index < std::ssize(kMmaTiles); ++index) {
    const MmaTile& tile = kMmaTiles[index];
    if (tile.dtype != problem.dtype()) continue;
    if (tile.in_halves == PixelsAlign(problem.input.view, 16)) continue;
    const int shared_bytes = tile.SharedBytes(target.capability);
    if (shared_bytes > target.shared_bytes_per_block) continue;
    if (tile.Channels() >= 2 * sections.packed_rows) continue;
    const int tiles_per_section = CeilDiv(sections.packed_rows, tile.Channels());
    const MmaParams params{.epilogue = EpilogueOf(problem, sections),
                           .geometry = geometry,
                           .sections = sections,
                           .channel_tiles = Divisor(int64_t{sections.count} * tiles_per_section),
                           .tiles_per_section = Divisor(tiles_per_section),
                           .vectors_per_tap = Divisor(layout.slab_channels / vector_channels),
                           .steps = static_cast<int>(layout.steps()),
                           .stages = tile.Stages(target.capability)};
    const int64_t blocks =
        CeilDiv(int64_t{geometry.pixels}, tile.Pixels()) * params.channel_tiles.value();
    const Grid grid{.blocks = static_cast<unsigned>(blocks),
                    .threads = kMmaThreads,
                    .shared_bytes = shared_bytes};
    costed.emplace_back(Cost(tile, blocks, params.steps, target),
                        Launching(absl::StrCat("mma ", tile.Pixels(), "x", tile.Channels()),
                                  MmaKernelFor(index), grid, params, problem, layout, target));
  }
  return {{PackingOf(problem, layout)}, Cheapest(std::move(costed), target.conv_choices)};
}

}  // namespace convlane::cuda::conv
