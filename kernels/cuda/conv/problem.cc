#include "kernels/cuda/conv/problem.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>
#include <variant>

#include "kernels/ops/arithmetic.h"

namespace convlane::cuda::conv {
namespace {

int64_t StepAlong(const View& view, int axis) {
  return view.shape[axis] > 1 ? view.strides[axis] : 0;
}

std::optional<View> Flattened(const View& view) {
  const int64_t pixels = view.elements() / view.shape[0] / view.shape[1];
  return view.Reshaped({view.shape[0], view.shape[1], pixels});
}

PixelRows PixelRowsOf(const View& view) {
  const View flat = Flattened(view).value();
  return {.image_bytes = StepAlong(flat, 0) * SizeOf(view.dtype),
          .pixel_bytes = StepAlong(flat, 2) * SizeOf(view.dtype),
          .dtype = view.dtype};
}

Sections SectionsOf(const Problem& problem, int joined_groups, int row_multiple) {
  const int out_channels = joined_groups * problem.group_out_channels();
  return {.count = CeilDiv(problem.groups(), joined_groups),
          .in_channels = joined_groups * problem.group_in_channels(),
          .out_channels = out_channels,
          .packed_rows = RoundUp(out_channels, row_multiple),
          .all_in_channels = problem.in_channels(),
          .all_out_channels = problem.out_channels()};
}

Activation AsClipIfPossible(const Activation& activation) {
  using enum Activation::Kind;
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  if (activation.kind == kNone) return {kClip, -kInfinity, kInfinity};
  if (activation.kind == kRelu) return {kClip, 0, kInfinity};
  return activation;
}

Ending EndingInHalf(const Epilogue& epilogue) {
  using enum Activation::Kind;
  const Activation::Kind kind = epilogue.activation.kind;
  if (epilogue.residual_before) return kind == kClip ? Ending::kAddThenClip : Ending::kVectors;
  if (epilogue.scale != 1) return Ending::kVectors;
  if (epilogue.residual_after) return kind == kSilu ? Ending::kSiluThenAdd : Ending::kVectors;
  if (kind == kClip) return Ending::kClip;
  if (kind == kSilu) return Ending::kSilu;
  const bool other = kind == kLeakyRelu || kind == kHardSwish || kind == kGelu;
  return other ? Ending::kOtherActivation : Ending::kVectors;
}

}  // namespace

Problem::Problem(const Step& step)
    : op(std::get<Conv>(step.op())),
      input(step.input(Conv::kX)),
      output(step.output()),
      weights(step.input(Conv::kWeights).buffer),
      bias(step.input(Conv::kBias).buffer) {
  if (op.residual != Conv::Residual::kNone) residual = step.input(Conv::kResidual);
  if (dtype() != DType::kFloat16) op.weight_exponent = 0;
}

Geometry Problem::geometry() const {
  Geometry geometry{
      .image_step = StepAlong(input.view, 0), .channel_step = StepAlong(input.view, 1), .taps = 1};
  int image_pixels = 1;
  for (int i = 0; i < spatial_axes(); ++i) {
    const int spatial_axis = spatial_axes() - 1 - i;
    const Window& window = op.windows[spatial_axis];
    geometry.axes[i] = {.out = Divisor(window.out()),
                        .taps = Divisor(window.taps()),
                        .in = window.in(),
                        .stride = window.stride(),
                        .dilation = window.taps() > 1 ? window.dilation() : 1,
                        .pad = window.pad_before(),
                        .step = StepAlong(input.view, 2 + spatial_axis)};
    image_pixels *= window.out();
    geometry.taps *= window.taps();
  }
  geometry.image_pixels = Divisor(image_pixels);
  geometry.pixels = batch() * image_pixels;
  return geometry;
}

bool Problem::IsPointwise() const {
  return groups() == 1 && std::ranges::all_of(op.windows, [](const Window& window) {
           return window.taps() == 1 && window.pad_before() == 0 && window.pad_after() == 0;
         });
}

bool Problem::HasUnitStrides() const {
  return std::ranges::all_of(op.windows, [](const Window& window) { return window.stride() == 1; });
}

bool HasPixelRows(const View& view) {
  return (view.shape[1] == 1 || view.strides[1] == 1) && Flattened(view).has_value();
}

bool PixelsAlign(const View& view, int bytes) {
  const int elements = bytes / SizeOf(view.dtype);
  bool aligned = view.offset % elements == 0 && (view.shape[1] == 1 || view.strides[1] == 1);
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (axis == 1 || view.shape[axis] == 1) continue;
    aligned = aligned && view.strides[axis] > 0 && view.strides[axis] % elements == 0;
  }
  return aligned;
}

Sections JoinedSections(const Problem& problem) {
  const auto suits = [&](int joined) {
    const int in_bytes = joined * problem.group_in_channels() * problem.element_bytes();
    const int out_channels = joined * problem.group_out_channels();
    const bool next_overflows = out_channels + problem.group_out_channels() > kChunkChannels;
    return in_bytes % 16 == 0 && out_channels % 8 == 0 && next_overflows;
  };
  int joined = 1;
  while (joined < problem.groups() && !suits(joined)) ++joined;
  return SectionsOf(problem, joined, kChunkChannels);
}

Sections GroupSections(const Problem& problem) { return SectionsOf(problem, 1, 4); }

Sections SideBySideSections(const Problem& problem) {
  Sections sections = SectionsOf(problem, problem.groups(), 4);
  sections.in_channels = problem.group_in_channels();
  return sections;
}

Epilogue EpilogueOf(const Problem& problem, const Sections& sections) {
  Epilogue epilogue{.output = PixelRowsOf(problem.output.view),
                    .activation = AsClipIfPossible(problem.op.activation),
                    .scale = std::ldexp(1.0F, -problem.op.weight_exponent),
                    .residual_before = problem.op.residual == Conv::Residual::kBeforeActivation,
                    .residual_after = problem.op.residual == Conv::Residual::kAfterActivation};
  if (problem.op.activation.kind == Activation::Kind::kNone && epilogue.residual_after) {
    std::swap(epilogue.residual_before, epilogue.residual_after);
  }
  bool all_half = epilogue.output.dtype == DType::kFloat16;
  if (problem.residual) {
    epilogue.residual = PixelRowsOf(problem.residual->view);
    all_half = all_half && epilogue.residual.dtype == DType::kFloat16 &&
               PixelsAlign(problem.residual->view, 16);
  }
  if (PixelsAlign(problem.output.view, 16) && sections.out_channels % 8 == 0 &&
      sections.all_out_channels % 8 == 0) {
    epilogue.ending = all_half ? EndingInHalf(epilogue) : Ending::kVectors;
  }
  return epilogue;
}

Epilogue Bound(Epilogue epilogue, const Problem& problem, const Bindings& bindings) {
  epilogue.output.data = bindings.Address<char>(problem.output);
  if (problem.residual) epilogue.residual.data = bindings.Address<char>(*problem.residual);
  epilogue.bias = reinterpret_cast<const float*>(bindings.packed[0]);
  return epilogue;
}

}  // namespace convlane::cuda::conv
