#include "server/graph/batch_check.h"

#include <algorithm>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <vector>

#include "absl/status/status_macros.h"
#include "kernels/ops/errors.h"
#include "kernels/ops/key.h"
#include "server/graph/batch.h"
#include "server/graph/quoted.h"

namespace convlane::graph {
namespace {

// In row-major order, element i of a value belongs to frame i / run % frames. This gives the run
// of a node's output from that of its input number `input`, or nothing if frames are mixed.
std::optional<int64_t> RunAfter(const Graph& graph, const Node& node, size_t input, int64_t run,
                                int64_t frames) {
  if (As<Reshape>(node.action)) return run;
  const Dims& from = graph.type(node.inputs[input]).shape();
  const Dims& to = graph.type(node.outputs[0]).shape();
  const int rank = static_cast<int>(to.size());
  for (int axis = 0; axis < std::ssize(from); ++axis) {
    const int64_t stride = Product(std::span(from).subspan(axis + 1));
    if (run % stride != 0 || stride * from[axis] % (run * frames) != 0) continue;
    auto moved = static_cast<int>(axis + to.size() - from.size());
    if (WorksAlong(node.action, input, moved, rank)) break;
    if (const auto* transpose = As<Transpose>(node.action)) {
      moved =
          static_cast<int>(std::ranges::find(transpose->order, axis) - transpose->order.begin());
    }
    return run / stride * Product(std::span(to).subspan(moved + 1));
  }
  return std::nullopt;
}

absl::Status FollowFrames(const Graph& graph, int64_t frames) {
  ByValue<int64_t> runs(graph);  // 0 for a value that is the same for every frame.
  for (const Graph::Port& port : graph.inputs()) {
    runs[port.value] = graph.type(port.value).elements() / frames;
  }
  for (const Node& node : graph.nodes()) {
    int64_t run = 0;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (runs[node.inputs[i]] == 0) continue;
      const std::optional<int64_t> after = RunAfter(graph, node, i, runs[node.inputs[i]], frames);
      if (!after || (run != 0 && run != *after)) {
        return Invalid("node ", Quoted(node.name), " works across the frames of a batch");
      }
      run = *after;
    }
    for (const Value output : node.outputs) runs[output] = run;
  }
  for (const Graph::Port& port : graph.outputs()) {
    const TensorType& type = graph.type(port.value);
    const int64_t run = runs[port.value];
    if (type.rank() == 0 || type.dim(0) != frames ||
        (run != 0 && run * frames != type.elements())) {
      return Invalid("axis 0 of the output ", Quoted(port.name), " does not count the frames");
    }
  }
  return absl::OkStatus();
}

// The nodes that depend on the inputs, but for the views of which a batch of one needs fewer.
struct Path {
  explicit Path(const Graph& graph) : origins(graph) {
    int count = 0;
    for (const Graph::Port& port : graph.inputs()) origins[port.value] = ++count;
    for (const Node& node : graph.nodes()) {
      if (std::ranges::none_of(node.inputs, [&](Value x) { return origins[x] > 0; })) continue;
      if (As<Reshape>(node.action) || As<Broadcast>(node.action)) {
        origins[node.outputs[0]] = origins[node.inputs[0]];
        continue;
      }
      nodes.push_back(&node);
      for (const Value output : node.outputs) origins[output] = ++count;
    }
  }

  std::vector<const Node*> nodes;
  ByValue<int> origins;  // Numbers the inputs and those nodes' outputs; 0 for the rest.
};

// All that a node does, but for its inputs and its result's shape.
std::string KeyOf(const Node& node) {
  std::string key;
  AppendToKey(key, node.name, node.action.index());
  if (const Op* op = As<Op>(node.action)) AppendKey(*op, key);
  if (const auto* slice = As<Slice>(node.action)) {
    AppendToKey(key, slice->axis, slice->start, slice->step);
  }
  return key;
}

class Comparison {
 public:
  Comparison(const Graph& single, const Graph& batch, int64_t frames)
      : single_(single), batch_(batch), frames_(frames), single_path_(single), batch_path_(batch) {}

  bool Agrees() {
    const auto nodes_alike = [&](const Node* a, const Node* b) { return Alike(*a, *b); };
    const auto ports_alike = [&](const auto& a, const auto& b) { return Alike(a.value, b.value); };
    return std::ranges::equal(single_path_.nodes, batch_path_.nodes, nodes_alike) &&
           std::ranges::equal(single_.outputs(), batch_.outputs(), ports_alike);
  }

 private:
  bool Alike(const Node& one, const Node& many) {
    const auto alike = [&](Value a, Value b) { return Alike(a, b); };
    return KeyOf(one) == KeyOf(many) && std::ranges::equal(one.inputs, many.inputs, alike) &&
           std::ranges::equal(one.outputs, many.outputs, alike);
  }

  // Equal, or with one axis along which the batch's value holds the other once for each frame.
  bool Alike(Value one, Value many) {
    Dims shape = single_.type(one).shape();
    const Dims& batch_shape = batch_.type(many).shape();
    const int64_t axis = std::ranges::mismatch(shape, batch_shape).in1 - shape.begin();
    const bool repeats = axis < std::ssize(shape);
    if (repeats) shape[axis] *= frames_;
    if (shape != batch_shape || single_path_.origins[one] != batch_path_.origins[many])
      return false;
    const Tensor* a = single_.constant(one);
    const Tensor* b = batch_.constant(many);
    // Repeated for a large batch, a constant may be left for run time.
    if (a == nullptr || b == nullptr || a->bytes().data() == b->bytes().data()) return true;
    const int64_t blocks = repeats ? Product(std::span(shape).first(axis)) : 1;
    const auto [known, is_new] = known_.try_emplace({a->bytes().data(), b->bytes().data(), blocks});
    if (is_new) known->second = Repeats(a->bytes(), b->bytes(), blocks, repeats ? frames_ : 1);
    return known->second;
  }

  static bool Repeats(std::span<const std::byte> once, std::span<const std::byte> repeated,
                      size_t blocks, size_t times) {
    if (repeated.size() != once.size() * times) return false;
    for (size_t i = 0; i < blocks * times; ++i) {
      const size_t size = once.size() / blocks;
      if (!std::ranges::equal(repeated.subspan(i * size, size),
                              once.subspan(i / times * size, size))) {
        return false;
      }
    }
    return true;
  }

  const Graph& single_;
  const Graph& batch_;
  const int64_t frames_;
  const Path single_path_;
  const Path batch_path_;
  // Many nodes may read one large constant.
  std::map<std::tuple<const std::byte*, const std::byte*, int64_t>, bool> known_;
};

}  // namespace

absl::Status CheckFramesApart(const Graph& single, const Graph& batch, int64_t frames) {
  RETURN_IF_ERROR(FollowFrames(batch, frames));
  if (Comparison(single, batch, frames).Agrees()) return absl::OkStatus();
  return Invalid("in a batch of ", frames,
                 ", a frame's result depends on the size of the batch, or on its place there");
}

}  // namespace convlane::graph
