// Chooses and launches the depthwise kernels.
#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "kernels/cuda/conv/depthwise_kernel.h"
#include "kernels/cuda/conv/families.h"
#include "kernels/cuda/conv/weights.h"
#include "kernels/cuda/runtime/launch.h"
#include "kernels/ops/arithmetic.h"

namespace convlane::cuda::conv {
namespace {

using Costed = std::vector<std::pair<double, Kernel>>;

bool HasWindow(const Problem& problem, const auto& tile) {
  const Windows& windows = problem.op.windows;
  return tile.dtype == problem.dtype() && tile.stride == windows[1].stride() &&
         std::ranges::all_of(windows,
                             [&](const Window& window) { return window.taps() == tile.taps; });
}

bool IsDilated(const Problem& problem) {
  return problem.op.windows[0].dilation() > 1 || problem.op.windows[1].dilation() > 1;
}

bool Fits(const DepthwiseTile& tile, const Problem& problem) {
  return HasWindow(problem, tile) && tile.dilated == IsDilated(problem);
}

bool Fits(const HaloTile& tile, const Problem& problem) {
  return HasWindow(problem, tile) && !IsDilated(problem) &&
         tile.stride == problem.op.windows[0].stride();
}

// Instructions, roughly: those of a multiprocessor's threads, and one thread's own again.
double Cost(int each, const Grid& grid, const Target& target) {
  const double blocks = CeilDiv(grid.blocks.x, target.multiprocessors);
  return each * (2 + blocks * grid.threads.x / 128);
}

void AddRunKernels(const Problem& problem, const WeightLayout& layout, const Target& target,
                   Costed& costed) {
  const Windows& windows = problem.op.windows;
  for (int index = 0; index < std::ssize(kDepthwiseTiles); ++index) {
    const DepthwiseTile& tile = kDepthwiseTiles[index];
    if (!Fits(tile, problem)) continue;
    const int pieces = problem.in_channels() / 4;
    const int phases = std::min(windows[1].dilation(), windows[1].out());
    const int runs = CeilDiv(windows[1].out(), int64_t{tile.run} * phases) * phases;
    const DepthwiseParams params{.epilogue = EpilogueOf(problem, layout.sections),
                                 .geometry = problem.geometry(),
                                 .pieces = Divisor(pieces),
                                 .runs = Divisor(runs),
                                 .phases = Divisor(phases),
                                 .threads = problem.batch() * windows[0].out() * runs * pieces};
    const Grid grid{.blocks = dim3(CeilDiv(params.threads, kDepthwiseThreads)),
                    .threads = kDepthwiseThreads};
    const int columns = (tile.run - 1) * tile.stride + tile.taps;
    const int each = 100 + tile.taps * (tile.taps * (4 * tile.run + 8) + 8 * columns);
    costed.emplace_back(
        Cost(each, grid, target),
        Launching(absl::StrCat("depthwise run ", tile.run), DepthwiseKernelFor(index), grid, params,
                  problem, layout, target));
  }
}

void AddHaloKernels(const Problem& problem, const WeightLayout& layout, const Target& target,
                    Costed& costed) {
  const Windows& windows = problem.op.windows;
  for (int index = 0; index < std::ssize(kHaloTiles); ++index) {
    const HaloTile& tile = kHaloTiles[index];
    if (!Fits(tile, problem)) continue;
    for (const int warps : {kHaloLeastWarps, kHaloMostWarps}) {
      const HaloParams params{.epilogue = EpilogueOf(problem, layout.sections),
                              .geometry = problem.geometry(),
                              .channels = problem.in_channels(),
                              .chunks = Divisor(CeilDiv(problem.in_channels(), kHaloChannels)),
                              .runs = Divisor(CeilDiv(windows[1].out(), kHaloRun)),
                              .bands = Divisor(CeilDiv(windows[0].out(), warps * tile.rows))};
      const Grid grid{.blocks = dim3(problem.batch() * params.bands.value() * params.runs.value() *
                                     params.chunks.value()),
                      .threads = dim3(32 * warps),
                      .shared_bytes = tile.SharedBytes(warps)};
      const int each = 250 + tile.taps * tile.taps * tile.rows * kHaloRun +
                       tile.Span(tile.rows) * tile.Span(kHaloRun);
      costed.emplace_back(Cost(each, grid, target),
                          Launching(absl::StrCat("depthwise halo ", warps, "x", tile.rows),
                                    HaloKernelFor(index), grid, params, problem, layout, target));
      if (params.bands.value() == 1) break;
    }
  }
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
  const auto fits = [&](const auto& tile) { return Fits(tile, problem); };
  if (std::ranges::none_of(kDepthwiseTiles, fits) && std::ranges::none_of(kHaloTiles, fits)) {
    return "no tile has its taps and stride";
  }
  return nullptr;
}

Choices MakeDepthwise(const Problem& problem, const Target& target) {
  const WeightLayout layout{.sections = SideBySideSections(problem),
                            .taps = problem.geometry().taps};
  Costed costed;
  AddRunKernels(problem, layout, target, costed);
  AddHaloKernels(problem, layout, target, costed);
  return {{PackingOf(problem, layout)}, Cheapest(std::move(costed), target.conv_choices)};
}

}  // namespace convlane::cuda::conv
