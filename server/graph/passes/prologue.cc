#include "server/graph/passes/prologue.h"

#include <algorithm>
#include <limits>
#include <vector>

#include "server/graph/strides.h"

namespace convlane::graph {
namespace {

// Kernels have a path of their own for a picture's few channels. With more, a Focus costs little
// beside its convolution, which is faster as it stands.
constexpr int64_t kMaxStemChannels = 4;

// Leaves out ceil_mode: the caller checks the size of the output.
Window::Spec SpecOf(const Window& window) {
  return {.in = window.in(),
          .taps = window.taps(),
          .stride = window.stride(),
          .dilation = window.dilation(),
          .pad_before = window.pad_before(),
          .pad_after = window.pad_after()};
}

bool IsFilledWith(Rewriter& rewriter, Value value, float fill) {
  if (const auto broadcast = rewriter.MadeBy<Broadcast>(value)) value = broadcast.input();
  return rewriter.ContentsOf(value).fill == fill;
}

// If `x` is padded with `fill` along a spatial axis, moves that padding from `x` into `windows`.
bool FoldPad(Rewriter& rewriter, float fill, Value& x, Windows& windows) {
  const auto transpose = rewriter.MadeBy<Transpose>(x);
  const auto concat = rewriter.MadeBy<Concat>(transpose ? transpose.input() : x);
  if (!concat || concat.node->inputs.size() > 3) return false;
  const int64_t axis = transpose ? InverseOrder(transpose->order)[concat->axis] : concat->axis;
  if (axis < 2) return false;

  Window::Spec spec = SpecOf(windows[axis - 2]);
  Maybe inner;
  for (const Value part : concat.node->inputs) {
    const int64_t size = rewriter.shape(part)[concat->axis];
    if (IsFilledWith(rewriter, part, fill)) {
      (inner ? spec.pad_after : spec.pad_before) += size;
      continue;
    }
    if (inner) return false;
    inner = part;
    spec.in = size;
  }
  if (transpose) inner = rewriter.Transposed(inner, transpose->order);
  const absl::StatusOr<Window> window = Window::Make(spec);
  if (!inner || !window.ok() || window->out() != windows[axis - 2].out()) return false;
  x = *inner;
  windows[axis - 2] = *window;
  return true;
}

bool FoldPads(Rewriter& rewriter, float fill, Value& x, Windows& windows) {
  bool folded = false;
  for (int i = 0; i < 2 * kMaxSpatialAxes && FoldPad(rewriter, fill, x, windows); ++i)
    folded = true;
  return folded;
}

// A convolution of an image's blocks, moved into channels, is one of the image itself with taps,
// strides and pads that many times larger.
void FoldSpaceToDepth(Rewriter& rewriter, Conv& conv, std::vector<Maybe>& inputs) {
  if (conv.groups != 1 || conv.windows.size() != 2) return;
  const auto merge = rewriter.MadeOnlyFor<Reshape>(*inputs[Conv::kX]);
  if (!merge) return;
  const auto transpose = rewriter.MadeBy<Transpose>(merge.input());
  if (!transpose || transpose->order.size() != 6) return;
  const Dims& order = transpose->order;
  const Dims& blocks = rewriter.shape(transpose.input());  // [N, C, rows, dy, columns, dx]
  const Dims& x = rewriter.shape(*inputs[Conv::kX]);
  if (order[0] != 0 || order[4] != 2 || order[5] != 4 || blocks[1] > kMaxStemChannels ||
      std::min(blocks[3], blocks[5]) >= kLeastPatchSide || blocks[0] != x[0] || blocks[2] != x[2] ||
      blocks[4] != x[3]) {
    return;
  }

  Windows windows;
  for (int axis = 0; axis < 2; ++axis) {
    Window::Spec spec = SpecOf(conv.windows[axis]);
    for (int64_t* size : {&spec.in, &spec.taps, &spec.stride, &spec.pad_before, &spec.pad_after}) {
      *size *= blocks[3 + 2 * axis];
    }
    const absl::StatusOr<Window> window = Window::Make(spec);
    if (!window.ok() || spec.dilation != 1) return;
    windows.push_back(*window);
  }
  // The weights' channels and taps are in the order of the blocks' channels and pixels.
  const Dims& old = rewriter.shape(*inputs[Conv::kWeights]);
  Maybe weights = rewriter.Reshaped(
      inputs[Conv::kWeights],
      {old[0], blocks[order[1]], blocks[order[2]], blocks[order[3]], old[2], old[3]});
  weights = rewriter.Transposed(weights, InverseOrder(order));
  inputs[Conv::kWeights] =
      rewriter.Reshaped(weights, {old[0], blocks[1], windows[0].taps(), windows[1].taps()});
  inputs[Conv::kX] =
      rewriter.Reshaped(transpose.input(), {x[0], blocks[1], windows[0].in(), windows[1].in()});
  conv.windows = windows;
}

// A concatenation can share a buffer with a value whose end is its first part, or whose beginning
// is its last (see layout.cc). Where it has them the other way round, the convolution takes its
// channels rotated.
void RotateChannels(Rewriter& rewriter, const Conv& conv, std::vector<Maybe>& inputs) {
  if (conv.groups != 1 || !inputs[Conv::kX]) return;
  const auto concat = rewriter.MadeOnlyFor<Concat>(*inputs[Conv::kX]);
  if (!concat || concat->axis != 1) return;
  const auto is_piece = [&](Value part, bool at_end) {
    const auto slice = rewriter.MadeBy<Slice>(part);
    if (!slice || slice->axis != 1 || slice->step != 1) return false;
    const int64_t outside = rewriter.shape(slice.input())[1] - rewriter.shape(part)[1];
    return slice->start == (at_end ? outside : 0);
  };
  std::vector<Maybe> parts(concat.node->inputs.begin(), concat.node->inputs.end());
  const int64_t channels = rewriter.shape(*inputs[Conv::kX])[1];
  int64_t first = 0;  // The channel that comes first.
  if (is_piece(*parts.front(), /*at_end=*/false)) {
    first = rewriter.shape(*parts.front())[1];
    std::rotate(parts.begin(), parts.begin() + 1, parts.end());
  } else if (is_piece(*parts.back(), /*at_end=*/true)) {
    first = channels - rewriter.shape(*parts.back())[1];
    std::rotate(parts.begin(), parts.end() - 1, parts.end());
  } else {
    return;
  }
  const Maybe weights = inputs[Conv::kWeights];
  inputs[Conv::kX] = rewriter.Concatenated(parts, 1);
  inputs[Conv::kWeights] = rewriter.Concatenated(
      {rewriter.Sliced(weights, 1, first, channels - first), rewriter.Sliced(weights, 1, 0, first)},
      1);
}

Maybe FoldIntoConv(Rewriter& rewriter, const Draft& draft, Conv conv) {
  std::vector<Maybe> inputs(draft.inputs.begin(), draft.inputs.end());
  FoldPads(rewriter, 0, *inputs[Conv::kX], conv.windows);
  FoldSpaceToDepth(rewriter, conv, inputs);
  RotateChannels(rewriter, conv, inputs);
  return rewriter.Apply(conv, inputs, draft.type.dtype());
}

bool IsRectified(const Rewriter& rewriter, Value value) {
  if (const auto transpose = rewriter.MadeBy<Transpose>(value)) value = transpose.input();
  if (const auto conv = rewriter.MadeBy<Conv>(value)) {
    return conv->activation.kind == Activation::Kind::kRelu &&
           conv->residual != Conv::Residual::kAfterActivation;
  }
  const auto op = rewriter.MadeBy<Elementwise>(value);
  return op && op->activation.kind == Activation::Kind::kRelu;
}

Maybe FoldIntoPool(Rewriter& rewriter, const Draft& draft, const Pool& pool) {
  if (!IsFloat(draft.type.dtype())) return std::nullopt;
  Value x = draft.inputs[0];
  Pool folded = pool;
  if (pool.kind == Pool::Kind::kMax &&
      FoldPads(rewriter, -std::numeric_limits<float>::infinity(), x, folded.windows)) {
    return rewriter.Apply(folded, {x});
  }
  if (pool.kind == Pool::Kind::kMin || !FoldPads(rewriter, 0, x, folded.windows)) return {};

  if (pool.kind == Pool::Kind::kMax) {
    // Zeros change nothing in a window that holds a value which is not negative.
    const auto sees_input = [](const Window& window) {
      return window.dilation() == 1 &&
             std::max(window.pad_before(), window.overhang()) < window.taps();
    };
    if (!IsRectified(rewriter, x) || !std::ranges::all_of(folded.windows, sees_input)) return {};
  } else if (pool.kind == Pool::Kind::kAverage) {
    const auto is_padded = [](const Window& window) {
      return window.pad_before() > 0 || window.overhang() > 0;
    };
    if (std::ranges::any_of(pool.windows, is_padded)) return std::nullopt;
    folded.kind = Pool::Kind::kAverageWithPads;
  }
  return rewriter.Apply(folded, {x});
}

}  // namespace

Maybe FoldPrologue(Rewriter& rewriter, const Draft& draft) {
  if (const auto* conv = draft.as<Conv>()) return FoldIntoConv(rewriter, draft, *conv);
  return FoldIntoPool(rewriter, draft, *draft.as<Pool>());
}

}  // namespace convlane::graph
