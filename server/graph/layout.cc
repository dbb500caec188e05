// Three sweeps: readers' wishes go up the graph, natural layouts come down, and homes go up again
// from the output ports and the concatenations to the operations that can write into them.
#include "server/graph/layout.h"

#include <algorithm>
#include <utility>

#include "server/graph/operands.h"
#include "server/graph/strides.h"

namespace convlane::graph {
namespace {

class Placer {
 public:
  Placer(const Graph& graph, const Uses& uses, const LayoutRules& rules, Program& program)
      : graph_(graph), uses_(uses), rules_(rules), program_(program), placements_(graph) {}

  ByValue<Placement> Run() && {
    const std::vector<const Node*>& nodes = uses_.live_nodes;
    for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) PassWishesUp(**node);

    for (size_t i = 0; i < graph_.inputs().size(); ++i) {
      placements_[graph_.inputs()[i].value].natural = program_.inputs[i].operand.view;
    }
    for (const Node* node : nodes) {
      for (const Value input : node->inputs) {
        if (graph_.constant(input)) placements_[input].natural = View::Dense(graph_.type(input));
      }
      for (const Value output : node->outputs) placements_[output].natural = Natural(*node, output);
    }

    for (size_t i = 0; i < graph_.outputs().size(); ++i) {
      Offer(graph_.outputs()[i].value, program_.outputs[i].operand);
    }
    for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) PassHomesUp(**node);
    return std::move(placements_);
  }

 private:
  void Wish(Value value, std::optional<View> view) {
    if (!placements_[value].wanted) placements_[value].wanted = std::move(view);
  }

  void PassWishesUp(const Node& node) {
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      if (!ReadsPixels(node, i)) continue;
      placements_[node.inputs[i]].wanted = PixelLayout(graph_.type(node.inputs[i]), rules_);
    }
    const std::optional<View>& wanted = placements_[node.outputs[0]].wanted;
    if (!wanted) return;
    const Value input = node.inputs[0];
    if (As<Slice>(node.action)) {
      Wish(input, PaddedLike(*wanted, graph_.type(input)));
    } else {
      Wish(input, InputView(node, *wanted));
    }
  }

  // The view of a Reshape's or a Transpose's input that puts its result at `view`.
  std::optional<View> InputView(const Node& node, const View& view) const {
    if (As<Reshape>(node.action)) return view.Reshaped(graph_.type(node.inputs[0]).shape());
    const auto* transpose = As<Transpose>(node.action);
    if (!transpose) return std::nullopt;
    return view.Transposed(InverseOrder(transpose->order));
  }

  View PaddedLike(const View& model, const TensorType& type) const {
    return ArrangedLike(model, type, PixelMultiple(type.dtype(), rules_));
  }

  static bool IsView(const Node& node) { return !As<Op>(node.action) && !As<Concat>(node.action); }

  std::optional<View> NaturalView(const Node& node) const {
    return Rearranged(placements_[node.inputs[0]].natural, node.action,
                      graph_.type(node.outputs[0]).shape());
  }

  View Natural(const Node& node, Value output) const {
    const TensorType& type = graph_.type(output);
    if (IsView(node)) {
      if (std::optional<View> view = NaturalView(node)) return *std::move(view);
    }
    const Arrangement arrangement = ArrangementOf(node);
    if (arrangement == Arrangement::kPixels) return PixelLayout(type, rules_);
    const std::optional<View>& wanted = placements_[output].wanted;
    if (wanted && (arrangement != Arrangement::kRows || wanted->strides.back() == 1))
      return *wanted;
    const View& first = placements_[node.inputs[0]].natural;
    if (As<Reshape>(node.action)) return ArrangedForReshape(first, type);
    if (As<Concat>(node.action)) return ArrangedLike(LargestInput(node), type);
    if (arrangement == Arrangement::kLikeLargestInput) {
      return ArrangedLike(LargestInput(node).BroadcastTo(type.shape()), type);
    }
    const bool follows_input = arrangement != Arrangement::kMatrices &&
                               arrangement != Arrangement::kRows && first.rank() == type.rank();
    return follows_input ? ArrangedLike(first, type) : View::Dense(type);
  }

  static Arrangement ArrangementOf(const Node& node) {
    const std::optional<Traits> traits = TraitsOfAction(node.action);
    return traits ? traits->arrangement : Arrangement::kLikeFirstInput;
  }

  const View& LargestInput(const Node& node) const {
    const Value largest = std::ranges::max(node.inputs, {}, [&](Value input) {
      return std::pair(!graph_.constant(input), DistinctElements(placements_[input].natural));
    });
    return placements_[largest].natural;
  }

  // Whether `view` serves as well as `model` for an operation on images.
  bool ServesLike(const View& model, const View& view, int64_t multiple) const {
    const std::optional<int64_t> stride = RunStrideLike(model, view);
    if (!stride || *stride % multiple != 0 || view.offset % multiple != 0) return false;
    return rules_.channel_slices || stride == RunStrideLike(model, model);
  }

  bool CanWrite(const Node& node, const View& natural, const View& view) const {
    switch (ArrangementOf(node)) {
      case Arrangement::kPixels:
        if (rules_.channel_slices) return view.Sliced(0, 0, 1).PixelStride().has_value();
        return ServesLike(natural, view, 1) || ServesLike(View::ChannelsLast(view.type()), view, 1);
      case Arrangement::kLikeImage:
        return ServesLike(natural, view, 1);
      case Arrangement::kMatrices:
        return view.strides.back() == 1 || view.strides.end()[-2] == 1;
      case Arrangement::kRows:
        return view.strides.back() == 1;
      case Arrangement::kLikeFirstInput:
      case Arrangement::kLikeLargestInput:
        break;
    }
    return !As<Slice>(node.action) && !As<Broadcast>(node.action);
  }

  bool Accepts(Value value, const View& view) const {
    const Placement& placement = placements_[value];
    const Node* producer = graph_.producer(value);
    if (!producer || placement.home || !CanWrite(*producer, placement.natural, view)) return false;
    return !placement.wanted ||
           ServesLike(*placement.wanted, view, PixelMultiple(view.dtype, rules_));
  }

  void Offer(Value value, Operand home) {
    if (Accepts(value, home.view)) placements_[value].home = std::move(home);
  }

  void PassHomesUp(const Node& node) {
    if (const auto* concat = As<Concat>(node.action)) return PlaceParts(node, concat->axis);
    if (!IsView(node)) return;
    Placement& result = placements_[node.outputs[0]];
    const Value input = node.inputs[0];
    const bool copies = !NaturalView(node);
    placements_[input].copied_later = uses_.count[input] == 1 && (copies || result.copied_later);
    if (copies && !result.home) result.home = NewBuffer(result.natural);
    if (!result.home) return;
    if (std::optional<View> view = InputView(node, result.home->view)) {
      Offer(input, {result.home->buffer, *std::move(view)});
    }
  }

  void PlaceParts(const Node& node, int axis) {
    Placement& result = placements_[node.outputs[0]];
    if (!result.home) result.home = WideHome(node, axis);
    if (!result.home) result.home = NewBuffer(result.natural);
    int64_t start = 0;
    for (const Value part : node.inputs) {
      const int64_t count = graph_.type(part).dim(axis);
      Offer(part, {result.home->buffer, result.home->view.Sliced(axis, start, count)});
      start += count;
    }
  }

  // A value that is not placed yet, and the number of its elements along an axis that lie outside
  // a concatenation which begins with its end or ends with its beginning.
  struct Overhang {
    Value whole{};
    int64_t size = 0;
  };

  Overhang OverhangOf(Value part, int axis, bool part_is_first) const {
    const Node* producer = graph_.producer(part);
    const Slice* slice = producer ? As<Slice>(producer->action) : nullptr;
    if (!slice || slice->axis != axis || slice->step != 1) return {};
    const Value whole = producer->inputs[0];
    const int64_t outside = graph_.type(whole).dim(axis) - graph_.type(part).dim(axis);
    const Node* writer = graph_.producer(whole);
    const bool is_free = writer && As<Op>(writer->action) && !placements_[whole].home;
    if (!is_free || slice->start != (part_is_first ? outside : 0)) return {};
    return {.whole = whole, .size = outside};
  }

  // Where a concatenation's outer part is a piece of a larger value, one wider buffer holds both.
  std::optional<Operand> WideHome(const Node& node, int axis) {
    const Overhang before = OverhangOf(node.inputs.front(), axis, true);
    const Overhang after = OverhangOf(node.inputs.back(), axis, false);
    if (!rules_.channel_slices || before.size + after.size == 0) return std::nullopt;
    const Value result = node.outputs[0];
    const TensorType& type = graph_.type(result);
    Dims shape = type.shape();
    shape[axis] += before.size + after.size;
    const absl::StatusOr<TensorType> wide_type = TensorType::Make(type.dtype(), shape);
    if (!wide_type.ok()) return std::nullopt;
    const View wide = PaddedLike(placements_[result].natural, *wide_type);
    const View inner = wide.Sliced(axis, before.size, type.dim(axis));
    if (!Accepts(result, inner)) return std::nullopt;

    const int buffer = NewBuffer(wide).buffer;
    if (before.size > 0) {
      Offer(before.whole, {buffer, wide.Sliced(axis, 0, graph_.type(before.whole).dim(axis))});
    }
    if (after.size > 0) {
      const int64_t count = graph_.type(after.whole).dim(axis);
      Offer(after.whole, {buffer, wide.Sliced(axis, shape[axis] - count, count)});
    }
    return Operand{buffer, inner};
  }

  Operand NewBuffer(const View& view) { return program_.AddBuffer(Buffer::Role::kTemporary, view); }

  const Graph& graph_;
  const Uses& uses_;
  const LayoutRules& rules_;
  Program& program_;
  ByValue<Placement> placements_;
};

}  // namespace

ByValue<Placement> Place(const Graph& graph, const Uses& uses, const LayoutRules& rules,
                         Program& program) {
  return Placer(graph, uses, rules, program).Run();
}

int64_t PixelMultiple(DType dtype, const LayoutRules& rules) {
  return std::max(1, rules.pixel_alignment_bytes / SizeOf(dtype));
}

View PixelLayout(const TensorType& type, const LayoutRules& rules) {
  const View padded = View::ChannelsLast(type, PixelMultiple(type.dtype(), rules));
  return padded.strides[0] * type.dim(0) > kMaxElements ? View::ChannelsLast(type) : padded;
}

bool ReadsPixels(const Node& node, int index) {
  const std::optional<Traits> traits = TraitsOfAction(node.action);
  return traits && traits->inputs[index].role == InputRole::kPixels;
}

}  // namespace convlane::graph
