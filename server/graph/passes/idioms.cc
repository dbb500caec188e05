#include <algorithm>
#include <array>
#include <vector>

#include "server/graph/passes/activations.h"
#include "server/graph/passes/attention.h"
#include "server/graph/passes/passes.h"
#include "server/graph/passes/prologue.h"
#include "server/graph/passes/rewriter.h"
#include "server/graph/passes/rows.h"

namespace convlane::graph {
namespace {

Rewriter::Made<Reduce> Mean(const Rewriter& rewriter, Value value) {
  const auto reduce = rewriter.MadeBy<Reduce>(value);
  return reduce && reduce->reduction == Reduction::kMean ? reduce : Rewriter::Made<Reduce>();
}

bool IsSquare(const Rewriter& rewriter, Value value, Value x) {
  if (const auto power = rewriter.Call(value, Function::kPow)) {
    return power.input() == x && rewriter.Scalar(power.input(1)) == 2;
  }
  const auto product = rewriter.Call(value, Function::kMul);
  return product && product.input(0) == x && product.input(1) == x;
}

// centred / sqrt(mean(centred^2) + epsilon), where centred = x - mean(x).
Maybe AsNormalize(Rewriter& rewriter, Value value) {
  const auto quotient = rewriter.Call(value, Function::kDiv);
  const auto last = quotient ? quotient : rewriter.Call(value, Function::kMul);
  if (!last) return std::nullopt;
  const auto reciprocal = rewriter.Call(last.input(1), Function::kReciprocal);
  if (!quotient && !reciprocal) return std::nullopt;
  const Value divisor = quotient ? quotient.input(1) : reciprocal.input();
  const Value centred = last.input();
  const auto difference = rewriter.Call(centred, Function::kSub);
  const auto root = rewriter.Call(divisor, Function::kSqrt);
  if (!difference || !root) return std::nullopt;
  const auto mean = Mean(rewriter, difference.input(1));
  const auto sum = rewriter.Call(root.input(), Function::kAdd);
  if (!mean || !sum || mean.input() != difference.input()) return std::nullopt;
  const auto variance = Mean(rewriter, sum.input());
  const std::optional<float> epsilon = rewriter.Scalar(sum.input(1));
  if (!variance || !epsilon || variance->axes != mean->axes ||
      !IsSquare(rewriter, variance.input(), centred) ||
      rewriter.shape(value) != rewriter.shape(centred)) {
    return std::nullopt;
  }
  return rewriter.Apply(Normalize{.axes = mean->axes, .epsilon = *epsilon},
                        {mean.input(), rewriter.Number(1), rewriter.Number(0)},
                        rewriter.type(value).dtype());
}

Maybe AsConvolution(Rewriter& rewriter, const Draft& draft) {
  const Value a = draft.inputs[0];
  const Value b = draft.inputs[1];
  const int64_t channels = rewriter.shape(a).back();
  const int64_t filters = rewriter.shape(b).back();
  if (!rewriter.constant(b) || rewriter.type(b).elements() != channels * filters) return {};
  const Maybe weights = rewriter.Transposed(rewriter.Reshaped(b, {channels, filters}), {1, 0});
  return rewriter.Reshaped(
      ProductOfRows(rewriter, a, weights, rewriter.Number(0), draft.type.dtype()),
      draft.type.shape());
}

// A convolution whose windows tile a picture, as a patch embedding's do, is a plain product once
// each patch is one pixel.
Maybe AsProductOfPatches(Rewriter& rewriter, const Draft& draft) {
  constexpr int kMostChannels = 4;
  const Conv& given = *draft.as<Conv>();
  const Dims& image = rewriter.shape(draft.inputs[Conv::kX]);
  const auto tiles = [](const Window& window) {
    return window.taps() >= kLeastPatchSide && window.stride() == window.taps() &&
           window.dilation() == 1 && window.pad_before() == 0 && window.overhang() <= 0;
  };
  if (given.windows.size() != 2 || given.groups > 1 || image[1] > kMostChannels ||
      !std::ranges::all_of(given.windows, tiles)) {
    return std::nullopt;
  }
  Conv conv = given;
  Maybe x = draft.inputs[Conv::kX];
  Dims patches = {image[0], image[1]};
  for (int axis = 0; axis < 2; ++axis) {
    const Window& window = given.windows[axis];
    x = rewriter.Sliced(x, 2 + axis, 0, int64_t{window.out()} * window.taps());
    patches.insert(patches.end(), {window.out(), window.taps()});
    conv.windows[axis] = *Window::Make({.in = window.out()});
  }
  const int64_t terms = patches[1] * patches[3] * patches[5];
  std::vector<Maybe> inputs = {draft.inputs.begin(), draft.inputs.end()};
  inputs[Conv::kX] =
      rewriter.Reshaped(rewriter.Transposed(rewriter.Reshaped(x, patches), {0, 1, 3, 5, 2, 4}),
                        {image[0], terms, patches[2], patches[4]});
  inputs[Conv::kWeights] =
      rewriter.Reshaped(inputs[Conv::kWeights], {draft.type.dim(1), terms, 1, 1});
  return rewriter.Apply(conv, inputs, draft.type.dtype());
}

// Exporters keep a Resize to the size that a map already has.
Maybe WithoutIdleResize(Rewriter& rewriter, const Draft& draft) {
  if (rewriter.shape(draft.inputs[0]) != draft.type.shape()) return std::nullopt;
  for (const int first : {1, 3}) {
    const Tensor* positions = rewriter.constant(draft.inputs[first]);
    if (!positions || rewriter.ContentsOf(draft.inputs[first + 1]).fill != 0) return std::nullopt;
    int32_t expected = 0;
    for (const int32_t position : positions->values<int32_t>()) {
      if (position != expected++) return std::nullopt;
    }
  }
  return rewriter.Converted(draft.inputs[0], draft.type.dtype());
}

// Every second row and column of an image, from one corner of its first 2x2 block.
struct Phase {
  Value image{};
  std::array<int64_t, 2> start = {-1, -1};
};

Phase PhaseOf(const Rewriter& rewriter, Value value) {
  Phase phase{.image = value};
  for (int i = 0; i < 2; ++i) {
    const auto slice = rewriter.MadeBy<Slice>(phase.image);
    if (!slice || slice->axis < 2 || slice->step != 2) break;
    phase.start[slice->axis - 2] = slice->start;
    phase.image = slice.input();
  }
  return phase;
}

// The four phases of an image, concatenated column by column (Focus) or row by row.
Maybe AsSpaceToDepth(Rewriter& rewriter, const Draft& draft) {
  if (draft.as<Concat>()->axis != 1 || draft.inputs.size() != 4 || draft.type.rank() != 4)
    return {};
  const Value image = PhaseOf(rewriter, draft.inputs[0]).image;
  const Dims& part = rewriter.shape(draft.inputs[0]);
  if (rewriter.shape(image) != Dims{part[0], part[1], 2 * part[2], 2 * part[3]}) return {};
  bool by_columns = true;
  bool by_rows = true;
  for (int64_t i = 0; i < 4; ++i) {
    const Phase phase = PhaseOf(rewriter, draft.inputs[i]);
    by_columns &= phase.image == image && phase.start == std::array{i % 2, i / 2};
    by_rows &= phase.image == image && phase.start == std::array{i / 2, i % 2};
  }
  if (!by_columns && !by_rows) return std::nullopt;
  const Maybe blocks = rewriter.Reshaped(image, {part[0], part[1], part[2], 2, part[3], 2});
  const Dims order = by_columns ? Dims{0, 5, 3, 1, 2, 4} : Dims{0, 3, 5, 1, 2, 4};
  return rewriter.Reshaped(rewriter.Transposed(blocks, order), draft.type.shape());
}

Maybe Recognise(Rewriter& rewriter, Draft& draft) {
  if (draft.as<MatMul>()) {
    const Maybe attention = AsAttention(rewriter, draft);
    return attention ? attention : AsConvolution(rewriter, draft);
  }
  if (draft.as<Conv>()) return AsProductOfPatches(rewriter, draft);
  if (draft.as<Interpolate>()) return WithoutIdleResize(rewriter, draft);
  if (draft.as<Concat>()) return AsSpaceToDepth(rewriter, draft);
  const auto* op = draft.as<Elementwise>();
  if (!op) return std::nullopt;
  if (op->function == Function::kIdentity && op->activation.kind == Activation::Kind::kNone) {
    return rewriter.Converted(draft.inputs[0], draft.type.dtype());
  }
  const Maybe value =
      rewriter.Apply(*op, {draft.inputs.begin(), draft.inputs.end()}, draft.type.dtype());
  if (!value) return std::nullopt;
  if (const Maybe activation = AsActivation(rewriter, *value)) return activation;
  return AsNormalize(rewriter, *value).value_or(*value);
}

}  // namespace

absl::StatusOr<Graph> RecogniseIdioms(const Graph& graph) {
  return Rewriter::Run(graph, Recognise);
}

}  // namespace convlane::graph
