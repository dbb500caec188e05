// Launches the kernel for pictures' few channels.
#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "kernels/cuda/conv/families.h"
#include "kernels/cuda/conv/patch_kernel.h"
#include "kernels/ops/arithmetic.h"

namespace convlane::cuda::conv {
namespace {

constexpr int kMostSharedBytes = 110 * 1024;  // Two blocks fit on a multiprocessor of an H100.
constexpr int kMostGroups = 4;                // Each reads its channels alone out of every pixel.

int ThreadChannels(const Problem& problem) {
  const int channels = problem.group_out_channels();
  if (channels == 1) return 1;
  return channels <= 4 ? 4 : 8;
}

int64_t PhaseColumns(const Window& across) {
  return int64_t{kPatchWidth} + (across.span() - 1) / across.stride();
}
int64_t Rows(const Window& down) { return int64_t{kPatchHeight - 1} * down.stride() + down.span(); }

double SharedBytes(const Problem& problem, int teams) {
  const Windows& windows = problem.op.windows;
  const double input = static_cast<double>(Rows(windows[0])) *
                       static_cast<double>(PhaseColumns(windows[1])) * windows[1].stride();
  const double terms = problem.geometry().taps * (teams * ThreadChannels(problem) + 1.0);
  return 4 * (input + terms) * problem.group_in_channels();
}

bool Fits(const Problem& problem, int teams, const Target& target) {
  return SharedBytes(problem, teams) <= std::min(kMostSharedBytes, target.shared_bytes_per_block);
}

// With `teams` in a block, and its cost in clocks, roughly.
std::pair<double, Kernel> CostedKernel(const Problem& problem, const WeightLayout& layout,
                                       int teams, const Target& target) {
  const Windows& windows = problem.op.windows;
  const int tiles_across = CeilDiv(windows[1].out(), kPatchWidth);
  const int tiles_down = CeilDiv(windows[0].out(), kPatchHeight);
  const int64_t tiles = int64_t{problem.batch()} * tiles_across * tiles_down * problem.groups();
  const int tiles_per_section =
      CeilDiv(problem.group_out_channels(), teams * ThreadChannels(problem));
  PatchParams params{PlainParamsOf(problem, layout, tiles_per_section)};
  params.tiles_across = Divisor(tiles_across);
  params.tiles_down = Divisor(tiles_down);
  params.in_channels = Divisor(problem.group_in_channels());
  params.phases = Divisor(windows[1].stride());
  params.phase_columns = static_cast<int>(PhaseColumns(windows[1]));
  params.rows = static_cast<int>(Rows(windows[0]));
  const Grid grid{.blocks = dim3(tiles * tiles_per_section),
                  .threads = dim3(teams * kPatchTeamThreads),
                  .shared_bytes = static_cast<int>(SharedBytes(problem, teams))};
  const double loading = params.PlaneFloats() * problem.group_in_channels() / 4.0;
  const double products = teams * (params.terms + 16.0) * (8 * ThreadChannels(problem) + 12);
  return {
      CeilDiv(grid.blocks.x, target.multiprocessors) * (loading + products),
      Launching(absl::StrCat("patch ", teams, "x", ThreadChannels(problem)),
                PatchKernelFor(ThreadChannels(problem)), grid, params, problem, layout, target)};
}

}  // namespace

const char* PatchRefusal(const Problem& problem, const Target& target) {
  if (problem.spatial_axes() != 2) return "it is not 2-D";
  if (problem.groups() > kMostGroups) return "too many groups";
  const int64_t height = problem.op.windows[0].out();
  const int64_t width = problem.op.windows[1].out();
  if (4 * height * width < RoundUp(height, kPatchHeight) * RoundUp(width, kPatchWidth)) {
    return "its tiles would be mostly empty";
  }
  return Fits(problem, 1, target) ? nullptr : "a tile does not fit in shared memory";
}

Choices MakePatch(const Problem& problem, const Target& target) {
  const WeightLayout layout = FloatLayout(problem, GroupSections(problem));
  const int most_teams =
      std::min(CeilDiv(problem.group_out_channels(), ThreadChannels(problem)), kPatchMostTeams);
  std::vector<std::pair<double, Kernel>> costed;
  for (int teams = 1; teams <= most_teams && Fits(problem, teams, target); ++teams) {
    costed.push_back(CostedKernel(problem, layout, teams, target));
  }
  return {{PackingOf(problem, layout)}, Cheapest(std::move(costed), target.conv_choices)};
}

}  // namespace convlane::cuda::conv
