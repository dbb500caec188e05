#include "server/graph/batch.h"

#include <algorithm>
#include <optional>

#include "absl/status/status_macros.h"
#include "kernels/ops/errors.h"
#include "server/graph/quoted.h"

namespace convlane::graph {
namespace {

bool HasBatching(const Action& action, Batching batching) {
  const std::optional<Traits> traits = TraitsOfAction(action);
  return traits && traits->batching == batching;
}

// Otherwise the action broadcasts that input, or applies it to every frame.
bool NeedsEveryFrame(const Action& action, size_t input) {
  const std::optional<Traits> traits = TraitsOfAction(action);
  if (!traits) return As<Concat>(action);
  const InputRole role = traits->inputs[input].role;
  return (traits->batching == Batching::kImages || traits->batching == Batching::kEqualShapes) &&
         role != InputRole::kTable && role != InputRole::kWeights;
}

// The same action on inputs that have gained a first axis.
Action Stacked(Action action) {
  if (Op* op = std::get_if<Op>(&action)) return OnNewFirstAxis(std::move(*op));
  if (auto* slice = std::get_if<Slice>(&action)) ++slice->axis;
  if (auto* concat = std::get_if<Concat>(&action)) ++concat->axis;
  if (auto* transpose = std::get_if<Transpose>(&action)) {
    for (int64_t& axis : transpose->order) ++axis;
    transpose->order.insert(transpose->order.begin(), 0);
  }
  return action;
}

class BatchBuilder {
 public:
  BatchBuilder(const Graph& single, int64_t frames, Graph& graph)
      : single_(single), frames_(frames), graph_(graph), twins_(single) {}

  absl::StatusOr<std::vector<Value>> Add(std::span<const Value> inputs) {
    for (size_t i = 0; i < inputs.size(); ++i)
      twins_[single_.inputs()[i].value] = {inputs[i], true};
    for (const Node& node : single_.nodes()) {
      graph_.SetNodeName(node.name);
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
    if (!twins_[x].value) twins_[x].value = graph_.AddConstant(*single_.constant(x));
    return *twins_[x].value;
  }

  Dims ShapeIn(Form form, Dims shape) const {
    if (form == Form::kMerged) shape[0] *= frames_;
    if (form == Form::kStacked) shape.insert(shape.begin(), frames_);
    return shape;
  }

  absl::StatusOr<Value> InForm(Value x, Form form, const Dims& shape) {
    Value twin = TwinOf(x);
    if (!twins_[x].varies) {
      // A Broadcast cannot repeat an axis that is longer than 1.
      const bool repeats = form == Form::kMerged && shape[0] > 1;
      ASSIGN_OR_RETURN(twin,
                       graph_.BroadcastTo(twin, ShapeIn(repeats ? Form::kStacked : form, shape)));
    }
    return graph_.Reshaped(twin, ShapeIn(form, shape));
  }

  Form FormOf(const Node& node) const {
    if (std::ranges::none_of(node.inputs, [&](Value x) { return twins_[x].varies; })) {
      return Form::kShared;
    }
    if (HasBatching(node.action, Batching::kImages)) return Form::kMerged;
    const TensorType& result = single_.type(node.outputs[0]);
    const auto* transpose = As<Transpose>(node.action);
    bool merges =
        result.rank() > 0 && result.dim(0) == 1 && !(transpose && transpose->order[0] != 0);
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (twins_[node.inputs[i]].varies && WorksAlong(node.action, i, 0, result.rank())) {
        merges = false;
      }
    }
    return merges ? Form::kMerged : Form::kStacked;
  }

  absl::Status Add(const Node& node) {
    const Form form = FormOf(node);
    const TensorType& result = single_.type(node.outputs[0]);
    std::vector<Value> inputs;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const Value x = node.inputs[i];
      if (As<Reshape>(node.action) || (!twins_[x].varies && !NeedsEveryFrame(node.action, i))) {
        inputs.push_back(TwinOf(x));
        continue;
      }
      Dims shape = single_.type(x).shape();
      while (std::ssize(shape) < result.rank()) shape.insert(shape.begin(), 1);
      ASSIGN_OR_RETURN(inputs.emplace_back(), InForm(x, form, shape));
    }

    const Action action = form == Form::kStacked ? Stacked(node.action) : node.action;
    std::vector<Value> outputs;
    if (const Op* op = As<Op>(action)) {
      ASSIGN_OR_RETURN(outputs, graph_.ApplyAll(*op, inputs, result.dtype()));
    } else {
      ASSIGN_OR_RETURN(outputs.emplace_back(),
                       Rearranged(action, inputs, ShapeIn(form, result.shape())));
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      twins_[node.outputs[i]] = {outputs[i], form != Form::kShared};
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Value> Rearranged(const Action& action, const std::vector<Value>& inputs,
                                   const Dims& to) {
    if (const auto* concat = As<Concat>(action)) return graph_.Concatenated(inputs, concat->axis);
    if (const auto* each = As<Transpose>(action)) return graph_.Transposed(inputs[0], each->order);
    if (const auto* slice = As<Slice>(action)) {
      return graph_.Sliced(inputs[0], slice->axis, slice->start, to[slice->axis], slice->step);
    }
    return As<Reshape>(action) ? graph_.Reshaped(inputs[0], to) : graph_.BroadcastTo(inputs[0], to);
  }

  const Graph& single_;
  int64_t frames_;
  Graph& graph_;
  ByValue<Twin> twins_;
};

}  // namespace

bool WorksAlong(const Action& action, size_t input, int axis, int rank) {
  if (const auto* slice = As<Slice>(action)) return axis == slice->axis;
  if (const auto* concat = As<Concat>(action)) return axis == concat->axis;
  const std::optional<Traits> traits = TraitsOfAction(action);
  if (!traits) return false;
  if (traits->batching == Batching::kImages) return axis > 0;
  return traits->inputs[input].axes.Has(axis, rank);
}

absl::StatusOr<std::vector<Value>> AddBatched(const Graph& single, int64_t frames, Graph& graph,
                                              std::span<const Value> inputs) {
  return BatchBuilder(single, frames, graph).Add(inputs);
}

}  // namespace convlane::graph
