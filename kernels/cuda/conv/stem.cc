// Launches the kernel for a network's first layer.
#include <algorithm>

#include "kernels/cuda/conv/families.h"
#include "kernels/cuda/conv/stem_kernel.h"
#include "kernels/cuda/conv/weights.h"
#include "kernels/cuda/launch.h"
#include "kernels/ops/arithmetic.h"

namespace convlane::cuda::conv {
namespace {

constexpr int kMostSharedBytes = 48 * 1024;

WeightLayout LayoutOf(const Problem& problem) {
  return {.kind = WeightLayout::Kind::kHalf,
          .sections = JoinedSections(problem),
          .taps = problem.geometry().taps,
          .slab_channels = kStemChannels,
          .step_elements = kStemStepTaps * kStemChannels};
}

int64_t PatchSide(const Window& window) {
  return int64_t{kStemSide - 1} * window.stride() + window.span();
}

struct SharedLayout {
  explicit SharedLayout(const Problem& problem) {
    const WeightLayout layout = LayoutOf(problem);
    const auto side = [&](int axis) {
      return std::min<int64_t>(PatchSide(problem.op.windows[axis]), kMostSharedBytes);
    };
    patch_pixels = side(0) * side(1);
    patch = layout.steps() * layout.rows() / kChunkChannels * kStemStepBytes;
    shifts = patch + patch_pixels * kStemPixelBytes;
    bytes = shifts + layout.steps() * kStemStepTaps * 4;
  }

  int64_t patch_pixels;
  int64_t patch;
  int64_t shifts;
  int64_t bytes;
};

}  // namespace

const char* StemRefusal(const Problem& problem, const Target& target) {
  if (!problem.is_half()) return "the input is not FP16";
  if (problem.spatial_axes() != 2) return "it is not 2-D";
  if (problem.groups() > 1 || problem.in_channels() > kStemChannels) return "too many channels";
  if (problem.residual) return "it has a residual";
  if (EpilogueOf(problem, JoinedSections(problem)).stores != Stores::kQuick) {
    return "its epilogue is not a quick one";
  }
  if (problem.input.view.BytesNeeded() > INT32_MAX) return "the input spans more than 2 GiB";
  if (SharedLayout(problem).bytes > std::min(kMostSharedBytes, target.shared_bytes_per_block)) {
    return "the patch and weights do not fit in shared memory";
  }
  return nullptr;
}

Choices MakeStem(const Problem& problem, const Target& target) {
  const WeightLayout layout = LayoutOf(problem);
  const SharedLayout shared(problem);
  const Windows& windows = problem.op.windows;
  const StemParams params{.epilogue = EpilogueOf(problem, layout.sections),
                          .geometry = problem.geometry(),
                          .sections = layout.sections,
                          .tiles_across = Divisor(CeilDiv(windows[1].out(), kStemSide)),
                          .tiles_down = Divisor(CeilDiv(windows[0].out(), kStemSide)),
                          .patch_width = Divisor(PatchSide(windows[1])),
                          .patch_pixels = static_cast<int>(shared.patch_pixels),
                          .steps = static_cast<int>(layout.steps()),
                          .patch_offset = static_cast<int>(shared.patch),
                          .shifts_offset = static_cast<int>(shared.shifts)};
  const Grid grid{.blocks = static_cast<unsigned>(problem.batch() * params.tiles_across.value() *
                                                  params.tiles_down.value()),
                  .threads = kStemThreads,
                  .shared_bytes = static_cast<int>(shared.bytes)};
  const auto run = [=](const Bindings& bindings) {
    StemParams bound = params;
    bound.input = bindings.Address(problem.input);
    bound.weights = bindings.packed[0] + layout.weights_offset();
    bound.epilogue = Bound(params.epilogue, problem, bindings);
    return LaunchKernel(StemKernelFor(problem.is_half()), grid, bound, target, bindings.stream);
  };
  return {PackingOf(problem, layout), {{"stem", run}}};
}

}  // namespace convlane::cuda::conv
