// Launches the mma.sync kernel.
#include <algorithm>

#include "kernels/cuda/conv/families.h"
#include "kernels/cuda/conv/mma_schedule.h"
#include "kernels/cuda/runtime/launch.h"

namespace convlane::cuda::conv {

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
  const WeightLayout layout = MmaWeightLayout(problem);
  const Sections& sections = layout.sections;
  Choices choices{.packings = {PackingOf(problem, layout)}};
  for (const MmaSchedule& schedule : RankMmaSchedules(problem, target)) {
    if (std::ssize(choices.kernels) == target.conv_choices) break;
    const MmaParams params{
        .epilogue = EpilogueOf(problem, sections),
        .geometry = problem.geometry(),
        .sections = sections,
        .channel_tiles = Divisor(int64_t{sections.count} * schedule.tiles_per_section),
        .tiles_per_section = Divisor(schedule.tiles_per_section),
        .vectors_per_tap = Divisor(layout.slab_channels / (16 / problem.element_bytes())),
        .steps = schedule.steps,
        .stages = schedule.tile().Stages(target.capability)};
    const Grid grid{.blocks = static_cast<unsigned>(schedule.blocks),
                    .threads = kMmaThreads,
                    .shared_bytes = schedule.tile().SharedBytes(target.capability)};
    choices.kernels.push_back(Launching(schedule.Name(), MmaKernelFor(schedule.tile_index), grid,
                                        params, problem, layout, target));
  }
  return choices;
}

}  // namespace convlane::cuda::conv
