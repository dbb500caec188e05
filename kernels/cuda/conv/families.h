// The families of convolution kernels. A refusal is the reason that a family cannot take a problem,
// or null. Each Make function needs an output and a residual with HasPixelRows.
#pragma once

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "kernels/backend/task.h"
#include "kernels/cuda/conv/problem.h"
#include "kernels/cuda/conv/weights.h"
#include "kernels/cuda/runtime/launch.h"
#include "kernels/cuda/target.h"

namespace convlane::cuda::conv {

// Packed constants, and the kernels that read them, the expected fastest first.
struct Choices {
  std::vector<Packing> packings;
  std::vector<Kernel> kernels;
};

// These two need an input with PixelsAlign(view, 16), which their refusals take for granted.
// From sm_80 on, 8 will do for MakeMma.
const char* WgmmaRefusal(const Problem& problem, const Target& target);
Choices MakeWgmma(const Problem& problem, const Target& target);
const char* MmaRefusal(const Problem& problem, const Target& target);
Choices MakeMma(const Problem& problem, const Target& target);

// What the Hopper kernel fuses, for problems that it takes one by one. MakeWgmma takes a problem
// with a shortcut or a normalisation; a pair is a problem and a tail, offered both fused and one
// after the other.
const char* ShortcutRefusal(const Problem& problem, const Problem& shortcut);
const char* NormalizationRefusal(const Problem& problem);
const char* TailRefusal(const Problem& first, const Problem& tail, const Target& target);
Choices MakeWgmmaPair(const Problem& first, const Problem& tail, bool keeps_first,
                      const Target& target);

// MakeStem also takes the FP32 tensor from which an FP16 input was to be made.
const char* StemRefusal(const Problem& problem, const Target& target);
Choices MakeStem(const Problem& problem, const Target& target);

// Needs an input with PixelsAlign(view, 4 elements).
const char* DepthwiseRefusal(const Problem& problem);
Choices MakeDepthwise(const Problem& problem, const Target& target);

const char* PatchRefusal(const Problem& problem, const Target& target);
Choices MakePatch(const Problem& problem, const Target& target);

// These two take any problem.
Choices MakeSimt(const Problem& problem, const Target& target);
Choices MakeDirect(const Problem& problem, const Target& target);

// Without addresses.
inline PlainParams PlainParamsOf(const Problem& problem, const WeightLayout& layout,
                                 int tiles_per_section) {
  return {.input_dtype = problem.dtype(),
          .epilogue = EpilogueOf(problem, layout.sections),
          .geometry = problem.geometry(),
          .sections = layout.sections,
          .channel_tiles = Divisor(int64_t{layout.sections.count} * tiles_per_section),
          .tiles_per_section = Divisor(tiles_per_section),
          .terms = static_cast<int>(layout.steps())};
}

// A kernel that binds the addresses in `params` (input, weights and epilogue) at each launch.
template <class Params>
Kernel Launching(std::string name, void (*kernel)(Params), const Grid& grid, const Params& params,
                 const Problem& problem, const WeightLayout& layout, const Target& target) {
  return {std::move(name), [=](const Bindings& bindings) {
            Params bound = params;
            bound.input = bindings.Address(problem.input);
            bound.weights = reinterpret_cast<decltype(bound.weights)>(bindings.packed[0] +
                                                                      layout.weights_offset());
            bound.epilogue = Bound(params.epilogue, problem, bindings);
            return LaunchKernel(kernel, grid, bound, target, bindings.stream);
          }};
}

// The kernels of the `most` lowest costs, in order.
inline std::vector<Kernel> Cheapest(std::vector<std::pair<double, Kernel>> costed, int most) {
  std::ranges::stable_sort(costed, {}, &std::pair<double, Kernel>::first);
  std::vector<Kernel> kernels;
  for (auto& [cost, kernel] : costed) {
    if (std::ssize(kernels) < most) kernels.push_back(std::move(kernel));
  }
  return kernels;
}

}  // namespace convlane::cuda::conv
