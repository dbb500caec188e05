#include "server/onnx/batch.h"

#include <algorithm>
#include <optional>

#include "absl/status/status_macros.h"
#include "server/onnx/builder.h"
#include "server/onnx/source.h"

namespace convlane::onnx {
namespace {

using graph::As;
using graph::Graph;

// These take any number of images along axis 0 of their first input; the rest are constants.
bool TakesImages(const graph::Action& action) {
  return As<Conv>(action) || As<Pool>(action) || As<Interpolate>(action);
}

// Calls `visit` with each number in `action` that names an axis it works along.
template <class Visitor>
void VisitAxes(graph::Action& action, Visitor visit) {
  const auto visit_fields = [&](auto& each) {
    if constexpr (requires { each.axis; }) visit(each.axis);
    if constexpr (requires { each.axes; }) std::ranges::for_each(each.axes, visit);
  };
  std::visit(visit_fields, action);
  if (Op* op = std::get_if<Op>(&action)) std::visit(visit_fields, *op);
}

// Whether a node combines, picks or moves the elements along `axis` of its input number `input`.
// Axes are counted as those of its output, which has `rank`.
bool WorksAlong(graph::Action action, size_t input, int axis, int rank) {
  if (TakesImages(action)) return axis > 0;
  if (As<MatMul>(action)) return axis == (input == 0 ? rank - 1 : rank - 2);
  bool named = false;
  VisitAxes(action, [&](int64_t each) { named = named || each == axis; });
  return named;
}

class Batcher {
 public:
  Batcher(const Graph& single, int64_t frames, Graph& graph)
      : single_(single), frames_(frames), builder_(graph), twins_(single) {}

  absl::StatusOr<std::vector<Value>> Add(std::span<const Value> inputs) {
    for (size_t i = 0; i < inputs.size(); ++i)
      twins_[single_.inputs()[i].value] = {inputs[i], true};
    for (const graph::Node& node : single_.nodes()) {
      builder_.graph().SetNodeName(node.name);
      const absl::Status status = Add(node);
      if (!status.ok()) return About("node " + Quoted(node.name), status);
    }
    std::vector<Value> outputs;
    for (const Graph::Port& port : single_.outputs()) {
      const Dims& shape = single_.type(port.value).shape();
      if (shape.empty() || shape[0] != 1) {
        return Invalid("axis 0 of the output ", Quoted(port.name), ", ", ToString(shape),
                       ", is not a batch of 1");
      }
      ASSIGN_OR_RETURN(outputs.emplace_back(), InForm(port.value, Form::kMerged, shape));
    }
    return outputs;
  }

 private:
  // How a node is given its frames. Both batched forms hold one frame's elements after another's.
  enum class Form : uint8_t {
    kShared,   // It does not depend on the frame.
    kMerged,   // Axis 0 is `frames` times as long.
    kStacked,  // On a new first axis.
  };

  // What stands for a value of `single_` in the new graph.
  struct Twin {
    std::optional<Value> value;
    bool varies = false;  // From frame to frame. If so, it is in either batched form.
  };

  Value TwinOf(Value x) {
    if (!twins_[x].value) twins_[x].value = builder_.Constant(*single_.constant(x));
    return *twins_[x].value;
  }

  Dims ShapeIn(Form form, Dims shape) const {
    if (form == Form::kMerged) shape[0] *= frames_;
    if (form == Form::kStacked) shape.insert(shape.begin(), frames_);
    return shape;
  }

  Result InForm(Value x, Form form, const Dims& shape) {
    return twins_[x].varies ? builder_.Reshape(TwinOf(x), ShapeIn(form, shape))
                            : builder_.Broadcast(TwinOf(x), ShapeIn(form, shape));
  }

  Form FormOf(const graph::Node& node) const {
    if (std::ranges::none_of(node.inputs, [&](Value x) { return twins_[x].varies; })) {
      return Form::kShared;
    }
    if (TakesImages(node.action)) return Form::kMerged;
    const TensorType& result = single_.type(node.outputs[0]);
    const auto* transpose = As<graph::Transpose>(node.action);
    bool merges =
        result.rank() > 0 && result.dim(0) == 1 && !(transpose && transpose->order[0] != 0);
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (twins_[node.inputs[i]].varies && WorksAlong(node.action, i, 0, result.rank())) {
        merges = false;
      }
    }
    return merges ? Form::kMerged : Form::kStacked;
  }

  absl::Status Add(const graph::Node& node) {
    const Form form = FormOf(node);
    const TensorType& result = single_.type(node.outputs[0]);
    // The others broadcast their inputs themselves.
    const bool needs_every_frame = As<graph::Concat>(node.action) || As<Gather>(node.action);
    std::vector<Value> inputs;
    for (const Value x : node.inputs) {
      if (As<graph::Reshape>(node.action) || (!twins_[x].varies && !needs_every_frame)) {
        inputs.push_back(TwinOf(x));
        continue;
      }
      Dims shape = single_.type(x).shape();
      shape.insert(shape.begin(), result.rank() - shape.size(), 1);
      ASSIGN_OR_RETURN(inputs.emplace_back(), InForm(x, form, shape));
    }

    graph::Action action = node.action;
    if (form == Form::kStacked) {
      VisitAxes(action, [](auto& axis) { ++axis; });
      if (auto* transpose = std::get_if<graph::Transpose>(&action)) {
        for (int64_t& axis : transpose->order) ++axis;
        transpose->order.insert(transpose->order.begin(), 0);
      }
    }
    std::vector<Value> outputs;
    if (const Op* op = As<Op>(action)) {
      ASSIGN_OR_RETURN(outputs, builder_.graph().ApplyAll(*op, inputs, result.dtype()));
    } else {
      ASSIGN_OR_RETURN(outputs.emplace_back(),
                       Rearranged(action, inputs, ShapeIn(form, result.shape())));
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      twins_[node.outputs[i]] = {outputs[i], form != Form::kShared};
    }
    return absl::OkStatus();
  }

  Result Rearranged(const graph::Action& action, const std::vector<Value>& inputs, const Dims& to) {
    Graph& graph = builder_.graph();
    if (const auto* concat = As<graph::Concat>(action))
      return graph.Concatenated(inputs, concat->axis);
    if (const auto* each = As<graph::Transpose>(action))
      return graph.Transposed(inputs[0], each->order);
    if (const auto* slice = As<graph::Slice>(action)) {
      return graph.Sliced(inputs[0], slice->axis, slice->start, to[slice->axis], slice->step);
    }
    return As<graph::Reshape>(action) ? graph.Reshaped(inputs[0], to)
                                      : graph.BroadcastTo(inputs[0], to);
  }

  const Graph& single_;
  int64_t frames_;
  Builder builder_;
  graph::ByValue<Twin> twins_;
};

// In row-major order, element i of a value belongs to frame i / run % frames. This gives the run
// of a node's output from that of its input number `input`, or nothing if frames are mixed.
std::optional<int64_t> RunAfter(const Graph& graph, const graph::Node& node, size_t input,
                                int64_t run, int64_t frames) {
  if (As<graph::Reshape>(node.action)) return run;
  const Dims& from = graph.type(node.inputs[input]).shape();
  const Dims& to = graph.type(node.outputs[0]).shape();
  const int rank = static_cast<int>(to.size());
  for (int axis = 0; axis < std::ssize(from); ++axis) {
    const int64_t stride = Product(Part(from, axis + 1));
    if (run % stride != 0 || stride * from[axis] % (run * frames) != 0) continue;
    auto moved = static_cast<int>(axis + to.size() - from.size());
    if (WorksAlong(node.action, input, moved, rank)) break;
    if (const auto* transpose = As<graph::Transpose>(node.action)) {
      moved =
          static_cast<int>(std::ranges::find(transpose->order, axis) - transpose->order.begin());
    }
    return run / stride * Product(Part(to, moved + 1));
  }
  return std::nullopt;
}

absl::Status FollowFrames(const Graph& graph, int64_t frames) {
  graph::ByValue<int64_t> runs(graph);  // 0 for a value that is the same for every frame.
  for (const Graph::Port& port : graph.inputs()) {
    runs[port.value] = graph.type(port.value).elements() / frames;
  }
  for (const graph::Node& node : graph.nodes()) {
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

// Whether constants made for two frames and for three are one, or one repeated for each frame.
bool AreAlike(const Tensor* two, const Tensor* three) {
  if (two == nullptr || three == nullptr) return two == three;
  const std::span<const std::byte> a = two->bytes();
  const std::span<const std::byte> b = three->bytes();
  if (two->type() == three->type()) return a.data() == b.data() || std::ranges::equal(a, b);
  if (a.size() * 3 != b.size() * 2 || a.empty()) return false;
  const auto axis = std::ranges::mismatch(two->shape(), three->shape()).in1 - two->shape().begin();
  const size_t outer = Product(Part(two->shape(), 0, axis));
  const size_t frame = a.size() / outer / 2;
  for (size_t i = 0; i < 3 * outer; ++i) {
    if (!std::ranges::equal(b.subspan(i * frame, frame), a.subspan(i / 3 * 2 * frame, frame))) {
      return false;
    }
  }
  return true;
}

}  // namespace

absl::StatusOr<std::vector<Value>> AddBatched(const Graph& single, int64_t frames, Graph& graph,
                                              std::span<const Value> inputs) {
  return Batcher(single, frames, graph).Add(inputs);
}

absl::Status CheckFramesApart(const Graph& two, const Graph& three) {
  RETURN_IF_ERROR(FollowFrames(three, 3));
  const auto values_alike = [&](Value a, Value b) {
    return AreAlike(two.constant(a), three.constant(b));
  };
  const auto nodes_alike = [&](const graph::Node& a, const graph::Node& b) {
    return a.name == b.name && std::ranges::equal(a.inputs, b.inputs, values_alike);
  };
  if (std::ranges::equal(two.nodes(), three.nodes(), nodes_alike) &&
      std::ranges::equal(two.outputs(), three.outputs(), values_alike, &Graph::Port::value,
                         &Graph::Port::value)) {
    return absl::OkStatus();
  }
  return Invalid("a frame's result depends on the size of the batch, or on its place there");
}

}  // namespace convlane::onnx
