// Chooses and launches the depthwise kernel.
#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"
#include "kernels/cuda/conv/depthwise_kernel.h"
#include "kernels/cuda/conv/families.h"
#include "kernels/cuda/conv/weights.h"
#include "kernels/cuda/launch.h"
#include "kernels/ops/arithmetic.h"

namespace convlane::cuda::conv {
namespace {

bool Fits(const DepthwiseTile& tile, const Problem& problem) {
  const Windows& windows = problem.op.windows;
  return tile.is_half == problem.is_half() && tile.stride == windows[1].stride() &&
         std::ranges::all_of(windows, [&](const Window& window) {
           return window.taps() == tile.taps && window.dilation() == 1;
         });
}

// Instructions, roughly: those of a multiprocessor's threads, and one thread's own again.
double Cost(const DepthwiseTile& tile, int threads, const Target& target) {
  const int columns = (tile.run - 1) * tile.stride + tile.taps;
  const double each = 100 + tile.taps * (tile.taps * (4 * tile.run + 8) + 8 * columns);
  return each * (2 + threads / 128.0 / target.multiprocessors);
}

}  // namespace

const char* DepthwiseRefusal(const Problem& problem) {
  if (problem.group_in_channels() != 1 || problem.group_out_channels() != 1) {
    return "it is not depthwise";
  }
  if (problem.spatial_axes() != 2) return "it is not 2-D";
  if (problem.in_channels() % 4 != 0) return "the channels are not in fours";
  using enum Activation::Kind;
  constexpr std::array kActivations = {kNone, kRelu, kClip, kSilu, kLeakyRelu, kHardSwish, kGelu};
  if (std::ranges::count(kActivations, problem.op.activation.kind) == 0) {
    return "its activation is a rare one";
  }
  if (problem.input.view.BytesNeeded() > INT32_MAX) return "the input spans more than 2 GiB";
  const auto in_pieces = [&](const View& view) {
    return view.dtype == problem.input.view.dtype && PixelsAlign(view, 4 * problem.element_bytes());
  };
  if (!in_pieces(problem.output.view) || (problem.residual && !in_pieces(problem.residual->view))) {
    return "the output or residual has another type or alignment";
  }
  if (std::ranges::none_of(kDepthwiseTiles,
                           [&](const auto& tile) { return Fits(tile, problem); })) {
    return "no tile has its taps and stride";
  }
  return nullptr;
}

Choices MakeDepthwise(const Problem& problem, const Target& target) {
  const Geometry geometry = problem.geometry();
  const WeightLayout layout{.sections = SideBySideSections(problem), .taps = geometry.taps};
  std::vector<std::pair<double, Kernel>> costed;
  for (int index = 0; index < std::ssize(kDepthwiseTiles); ++index) {
    const DepthwiseTile& tile = kDepthwiseTiles[index];
    if (!Fits(tile, problem)) continue;
    const int pieces = problem.in_channels() / 4;
    const int runs = CeilDiv(geometry.axes[0].out.value(), tile.run);
    const DepthwiseParams params{
        .epilogue = EpilogueOf(problem, layout.sections),
        .geometry = geometry,
        .pieces = Divisor(pieces),
        .runs = Divisor(runs),
        .threads = problem.batch() * geometry.axes[1].out.value() * runs * pieces};
    const Grid grid{.blocks = static_cast<unsigned>(CeilDiv(params.threads, kDepthwiseThreads)),
                    .threads = kDepthwiseThreads};
    const auto run = [=](const Bindings& bindings) {
      DepthwiseParams bound = params;
      bound.input = bindings.Address(problem.input);
      bound.weights = reinterpret_cast<const float*>(bindings.packed[0] + layout.weights_offset());
      bound.epilogue = Bound(params.epilogue, problem, bindings);
      return LaunchKernel(DepthwiseKernelFor(index), grid, bound, target, bindings.stream);
    };
    costed.emplace_back(Cost(tile, params.threads, target),
                        Kernel{absl::StrCat("depthwise run ", tile.run), run});
  }
  return {PackingOf(problem, layout), Cheapest(std::move(costed), target.conv_choices)};
}

}  // namespace convlane::cuda::conv
