// Launches the Hopper kernel.
#include <algorithm>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "kernels/cuda/conv/families.h"
#include "kernels/cuda/conv/wgmma/schedule.h"
#include "kernels/cuda/runtime/launch.h"
#include "kernels/cuda/runtime/tensor_map.h"
#include "kernels/ops/arithmetic.h"

namespace convlane::cuda::conv {
namespace {

constexpr int kMostGridRows = 65535;
constexpr int kMostTailBytes = 72 * 1024;

Bindings WithPacking(Bindings bindings, int first) {
  bindings.packed = bindings.packed.subspan(first);
  return bindings;
}

TensorMapSpec InputMap(const Problem& problem, Load load, const WgmmaParams& p) {
  const int bytes = problem.element_bytes();
  TensorMapSpec spec{.dtype = problem.dtype(),
                     .row_elements = problem.in_channels(),
                     .box_row_bytes = p.row_bytes};
  const int tile_pixels = p.subtiles_per_tile * kSubtilePixels;
  if (load == Load::kRows || load == Load::kShortcut) {
    const int64_t pixel_bytes = problem.input.view.PixelStride().value() * bytes;
    spec.axes = {{.size = p.geometry.pixels, .stride_bytes = pixel_bytes, .box = tile_pixels}};
    return spec;
  }
  for (int i = 0; i < std::max(problem.spatial_axes(), 2); ++i) {
    const Axis& axis = p.geometry.axes[i];
    spec.axes.push_back({.size = axis.in, .stride_bytes = axis.step * bytes});
    if (load == Load::kHalo) {
      spec.axes.back().box = HaloSide(axis);
    } else if (i < problem.spatial_axes()) {
      const Window& window = problem.op.windows[problem.spatial_axes() - 1 - i];
      spec.axes.back().stride = window.stride();
      spec.axes.back().lower_corner = -window.pad_before();
      spec.axes.back().upper_corner = window.pad_after() - (window.span() - 1);
      spec.im2col_pixels = tile_pixels;
    }
  }
  spec.axes.push_back({.size = problem.batch(), .stride_bytes = p.geometry.image_step * bytes});
  return spec;
}

TensorMapSpec WeightsMap(const WeightLayout& layout, const WgmmaSchedule& schedule) {
  const WgmmaParams& p = schedule.params;
  return {.dtype = layout.dtype,
          .row_elements = layout.step_elements,
          .box_row_bytes = p.row_bytes,
          .axes = {
              {.size = layout.rows(), .stride_bytes = p.row_bytes, .box = schedule.tile().channels},
              {.size = layout.steps() * layout.planes(),
               .stride_bytes = layout.rows() * p.row_bytes,
               .box = p.terms_per_weight_stage * layout.planes()}}};
}

// With a tail, the second packing is its own.
absl::Status Run(const Problem& problem, const Problem* tail, const WeightLayout& layout,
                 const WgmmaSchedule& schedule, const Target& target, const Bindings& bindings) {
  WgmmaArguments arguments{.params = schedule.params, .tail = schedule.tail};
  WgmmaParams& p = arguments.params;
  ASSIGN_OR_RETURN(arguments.input,
                   EncodeTensorMap(InputMap(problem, p.load, p), bindings.Address(problem.input)));
  ASSIGN_OR_RETURN(
      arguments.weights,
      EncodeTensorMap(WeightsMap(layout, schedule), bindings.packed[0] + layout.weights_offset()));
  if (const Problem* shortcut = problem.shortcut.get()) {
    ASSIGN_OR_RETURN(arguments.shortcut, EncodeTensorMap(InputMap(*shortcut, Load::kIm2col2d, p),
                                                         bindings.Address(shortcut->input)));
  }
  p.epilogue = Bound(p.epilogue, problem, bindings);
  if (tail != nullptr) {
    arguments.tail.epilogue = Bound(arguments.tail.epilogue, *tail, WithPacking(bindings, 1));
  }
  const Grid grid{.blocks = dim3(p.splits.value(), schedule.channel_tiles, schedule.walkers),
                  .threads = schedule.tile().Threads(p.warpgroups),
                  .shared_bytes = schedule.shared_bytes,
                  .cluster = p.splits.value()};
  auto kernel_for = tail != nullptr ? WgmmaTailKernelFor : WgmmaKernelFor;
  if (problem.normalization) {
    arguments.normalizing = {.share = 1 / static_cast<float>(problem.in_channels()),
                             .epsilon = problem.normalization->epsilon};
    kernel_for = WgmmaNormalizingKernelFor;
  }
  return LaunchKernel(kernel_for(schedule.tile_index, p.epilogue.ending), grid, arguments, target,
                      bindings.stream);
}

Kernel KernelOf(const Problem& problem, const WgmmaSchedule& schedule, const Target& target,
                const std::optional<Problem>& tail = std::nullopt) {
  return {schedule.Name(), [=, layout = WgmmaWeightLayout(problem)](const Bindings& bindings) {
            return Run(problem, tail ? &*tail : nullptr, layout, schedule, target, bindings);
          }};
}

// Over all the channels of the first convolution's tile, with zeros for those that are not read.
WeightLayout TailLayout(const Problem& first, const Problem& tail) {
  const WgmmaTile& tile = kWgmmaTiles[TileForTail(first).value()];
  Sections sections = JoinedSections(tail);
  sections.in_channels = tile.channels;
  sections.packed_rows = RoundUp(sections.out_channels, tile.TailChannels());
  return {.dtype = DType::kFloat16,
          .kind = WeightLayout::Kind::kTensorCores,
          .sections = sections,
          .slab_channels = tile.channels,
          .step_elements = 8,
          .first_channel = static_cast<int>(tail.input.view.offset - first.output.view.offset),
          .follows_product = true};
}

}  // namespace

const char* WgmmaRefusal(const Problem& problem, const Target& target) {
  if (!HasWgmma(target)) return "it is not Hopper";
  const WeightLayout layout = WgmmaWeightLayout(problem);
  if (layout.rows() / kChunkChannels > kMostGridRows) return "too many output channels";
  if (layout.steps() > INT32_MAX / 16) return "the sum is too long";
  // The input may yet be copied, so its own strides must not decide.
  Problem staged = problem;
  staged.input.view = View::ChannelsLast(problem.input.view.type(), 8);
  if (PossibleLoads(staged).empty()) return "the copy engine cannot gather its windows";
  return nullptr;
}

Choices MakeWgmma(const Problem& problem, const Target& target) {
  Choices choices{.packings = {PackingOf(problem, WgmmaWeightLayout(problem))}};
  for (const WgmmaSchedule& schedule : RankWgmmaSchedules(problem, target)) {
    if (std::ssize(choices.kernels) == target.conv_choices) break;
    choices.kernels.push_back(KernelOf(problem, schedule, target));
  }
  return choices;
}

const char* ShortcutRefusal(const Problem& problem, const Problem& shortcut) {
  if (!problem.IsPointwise() || !shortcut.IsPointwise()) return "they are not both pointwise";
  if (problem.spatial_axes() != 2) return "they are not 2-D";
  if (problem.dtype() != shortcut.dtype()) return "their inputs differ in type";
  if (problem.op.weight_exponent != shortcut.op.weight_exponent) return "their scales differ";
  if (PossibleLoads(problem) != std::vector{Load::kRows}) return "the first input is not a matrix";
  if (shortcut.residual || shortcut.shortcut || shortcut.normalization ||
      shortcut.op.activation.kind != Activation::Kind::kNone) {
    return "the shortcut does more than a product";
  }
  const bool joins_sums = problem.op.residual == Conv::Residual::kBeforeActivation ||
                          problem.op.activation.kind == Activation::Kind::kNone;
  return joins_sums ? nullptr : "it is added after the activation";
}

const char* NormalizationRefusal(const Problem& problem) {
  if (problem.dtype() != DType::kFloat16) return "it is not FP16";
  if (!problem.IsPointwise() || PossibleLoads(problem) != std::vector{Load::kRows}) {
    return "its input is not a matrix";
  }
  if (problem.residual) return "it has a second input";
  if (!PixelsAlign(problem.input.view, 16)) return "its input is not aligned";
  const WeightLayout layout = WgmmaWeightLayout(problem);
  if (!Burst{1, layout.slab_channels * layout.element_bytes()}.CanNormalize()) {
    return "it has few channels";
  }
  return IsQuick(EpilogueOf(problem, layout.sections).ending) ? nullptr
                                                              : "its ending is a rare one";
}

const char* TailRefusal(const Problem& first, const Problem& tail, const Target& target) {
  // Timed alone, smaller pairs gain too, but they made whole networks slower on an H100.
  if (first.geometry().pixels < 2 * kSubtilePixels * target.multiprocessors) return "it is small";
  if (!tail.IsPointwise() || !tail.HasUnitStrides()) return "the tail is not 1x1";
  if (first.normalization) return "the first one normalises";
  if (tail.residual || tail.shortcut) return "the tail has a second input";
  if (!TileForTail(first)) return "no tile holds all the first one's channels";
  if (EpilogueOf(first, JoinedSections(first)).ending >= Ending::kOtherActivation) {
    return "the first one's ending is a rare one";
  }
  const View& written = first.output.view;
  const int64_t skipped = tail.input.view.offset - written.offset;
  if (tail.input.buffer != first.output.buffer || skipped < 0 ||
      skipped + tail.in_channels() > first.out_channels() ||
      tail.input.view != written.Sliced(1, skipped, tail.in_channels())) {
    return "the tail reads something else";
  }
  return TailLayout(first, tail).bytes() > kMostTailBytes ? "its weights are too large" : nullptr;
}

Choices MakeWgmmaPair(const Problem& first, const Problem& tail, bool keeps_first,
                      const Target& target) {
  const WeightLayout layout = TailLayout(first, tail);
  const Tail fused{.bytes = static_cast<int>(layout.bytes()),
                   .weights_offset = static_cast<int>(layout.weights_offset()),
                   .rows = layout.sections.packed_rows,
                   .channels = tail.out_channels(),
                   .keeps_input = keeps_first,
                   .epilogue = EpilogueOf(tail, layout.sections)};
  const auto best = [&](std::vector<WgmmaSchedule> schedules) {
    schedules.resize(std::min<size_t>(schedules.size(), CeilDiv(target.conv_choices, 2)));
    return schedules;
  };
  std::vector<std::pair<double, Kernel>> costed;
  for (const WgmmaSchedule& schedule : best(RankWgmmaSchedules(first, target, fused))) {
    costed.emplace_back(schedule.clocks, KernelOf(first, schedule, target, tail));
  }
  // One block must hold all channels to fuse, which leaves small layers too few blocks.
  const WgmmaSchedule alone = RankWgmmaSchedules(tail, target).front();
  const Kernel two = KernelOf(tail, alone, target);
  for (const WgmmaSchedule& schedule : best(RankWgmmaSchedules(first, target))) {
    const Kernel one = KernelOf(first, schedule, target);
    costed.emplace_back(schedule.clocks + alone.clocks,
                        Kernel{absl::StrCat(one.name, "; then ", two.name),
                               [one, two](const Bindings& bindings) -> absl::Status {
                                 RETURN_IF_ERROR(one.run(bindings));
                                 return two.run(WithPacking(bindings, 2));
                               }});
  }
  return {{PackingOf(first, WgmmaWeightLayout(first)), PackingOf(tail, layout),
           PackingOf(tail, WgmmaWeightLayout(tail))},
          Cheapest(std::move(costed), target.conv_choices)};
}

}  // namespace convlane::cuda::conv
