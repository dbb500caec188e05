// Launches the kernel for a network's first layer.
#include <algorithm>

#include "kernels/cuda/conv/families.h"
#include "kernels/cuda/conv/stem_kernel.h"
#include "kernels/cuda/conv/weights.h"
#include "kernels/cuda/runtime/launch.h"
#include "kernels/ops/arithmetic.h"

namespace convlane::cuda::conv {
namespace {

constexpr int kMostSharedBytes = 64 * 1024;

WeightLayout LayoutOf(const Problem& problem) {
  return {.dtype = DType::kFloat16,
          .kind = WeightLayout::Kind::kTensorCores,
          .sections = JoinedSections(problem),
          .taps = problem.geometry().taps,
          .slab_channels = kStemChannels,
          .step_elements = kStemStepTaps * kStemChannels};
}

int64_t PatchSide(const Window& window) {
  return std::min<int64_t>(int64_t{kStemSide - 1} * window.stride() + window.span(),
                           kStemMostPixels + 1);
}

int64_t ShiftsOffset(const WeightLayout& layout) {
  return layout.weights_offset() +
         RoundUp(layout.steps(), kStemBurstSteps) * layout.rows() * kStemStepTaps * kStemPixelBytes;
}

int64_t SharedBytes(const WeightLayout& layout) {
  return int64_t{2} * kStemPatchBytes + ShiftsOffset(layout) +
         RoundUp(layout.steps(), kStemBurstSteps) * kStemStepTaps * 4;
}

}  // namespace

const char* StemRefusal(const Problem& problem, const Target& target) {
  if (problem.dtype() != DType::kFloat16) return "the input is not FP16";
  if (problem.spatial_axes() != 2) return "it is not 2-D";
  if (problem.groups() > 1 || problem.in_channels() > kStemChannels) return "too many channels";
  if (problem.residual) return "it has a residual";
  if (!IsQuick(EpilogueOf(problem, JoinedSections(problem)).ending)) {
    return "its epilogue is not a quick one";
  }
  if (problem.input.view.BytesNeeded() > INT32_MAX) return "the input spans more than 2 GiB";
  if (PatchSide(problem.op.windows[0]) * PatchSide(problem.op.windows[1]) > kStemMostPixels) {
    return "a tile reads too many pixels";
  }
  if (SharedBytes(LayoutOf(problem)) > std::min(kMostSharedBytes, target.shared_bytes_per_block)) {
    return "the weights do not fit in shared memory";
  }
  return nullptr;
}

Choices MakeStem(const Problem& problem, const Target& target) {
  const WeightLayout layout = LayoutOf(problem);
  const Windows& windows = problem.op.windows;
  const int tiles_across = CeilDiv(windows[1].out(), kStemSide);
  const int tiles_down = CeilDiv(windows[0].out(), kStemSide);
  const StemParams params{
      .epilogue = EpilogueOf(problem, layout.sections),
      .geometry = problem.geometry(),
      .sections = layout.sections,
      .tiles_across = Divisor(tiles_across),
      .tiles_down = Divisor(tiles_down),
      .tiles = problem.batch() * tiles_across * tiles_down,
      .patch_width = Divisor(PatchSide(windows[1])),
      .patch_pixels = static_cast<int>(PatchSide(windows[0]) * PatchSide(windows[1])),
      .steps = static_cast<int>(layout.steps()),
      .weights_offset = static_cast<int>(layout.weights_offset()),
      .packed_bytes = static_cast<int>(layout.bytes()),
      .shifts_offset = static_cast<int>(ShiftsOffset(layout))};
  Choices choices{.packings = {PackingOf(problem, layout)}};
  const auto offer = [&](const char* name, int group_channels) {
    const int blocks = std::min(
        params.tiles, StemBlocksPerMultiprocessor(group_channels) * target.multiprocessors);
    const Grid grid{.blocks = static_cast<unsigned>(blocks),
                    .threads = kStemThreads,
                    .shared_bytes = static_cast<int>(SharedBytes(layout))};
    choices.kernels.push_back({name, [=](const Bindings& bindings) {
                                 StemParams bound = params;
                                 bound.input = bindings.Address(problem.input);
                                 bound.packed = bindings.packed[0];
                                 bound.epilogue = Bound(params.epilogue, problem, bindings);
                                 if (group_channels > 0)
                                   bound.steps = RoundUp(bound.steps, kStemBurstSteps);
                                 return LaunchKernel(StemKernelFor(problem.dtype(), group_channels),
                                                     grid, bound, target, bindings.stream);
                               }});
  };
  if (HasWgmma(target)) offer("stem on wgmma", layout.rows() % 64 == 0 ? 64 : 32);
  offer("stem", 0);
  return choices;
}

}  // namespace convlane::cuda::conv
