// Placements are only advice here: whatever did not end up where it is needed gets copied.
#include "server/graph/lower.h"

#include <algorithm>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "server/graph/layout.h"
#include "server/graph/operands.h"
#include "server/graph/strides.h"
#include "server/graph/uses.h"

namespace convlane::graph {
namespace {

absl::StatusOr<Program::Port> AddPort(const Graph& graph, const Graph::Port& port,
                                      Buffer::Role role, Program& program) {
  View view = View::Dense(graph.type(port.value));
  if (view.elements() == 0 && role == Buffer::Role::kInput) {
    return absl::InvalidArgumentError(absl::StrCat("the shape of '", port.name, "' is ",
                                                   ToString(view.shape),
                                                   "; every size must be at least 1"));
  }
  if (!port.strides.empty()) {
    bool valid = port.strides.size() == view.shape.size();
    int64_t last = 0;
    for (int axis = 0; valid && axis < view.rank(); ++axis) {
      valid = port.strides[axis] >= 0 && port.strides[axis] <= kMaxElements;
      if (valid) last += (view.shape[axis] - 1) * port.strides[axis];
    }
    if (!valid || last >= kMaxElements) {
      return absl::InvalidArgumentError(absl::StrCat(
          "the strides of '", port.name, "' are ", ToString(port.strides), "; the shape ",
          ToString(view.shape), " needs one for each axis, within ", kMaxElements, " elements"));
    }
    view.strides = port.strides;
  }
  return Program::Port{port.name, program.AddBuffer(role, std::move(view))};
}

bool SamePlaces(const Operand& a, const Operand& b) {
  return a.buffer == b.buffer && graph::SamePlaces(a.view, b.view);
}

class Lowering {
 public:
  Lowering(const Graph& graph, const LayoutRules& rules, Program& program)
      : graph_(graph),
        rules_(rules),
        program_(program),
        uses_(graph),
        placements_(Place(graph, uses_, rules, program)),
        operands_(graph),
        pixel_copies_(graph) {}

  absl::Status Run() {
    for (size_t i = 0; i < graph_.inputs().size(); ++i) {
      operands_[graph_.inputs()[i].value] = program_.inputs[i].operand;
    }
    for (const Node* node : uses_.live_nodes) {
      name_ = &node->name;
      if (const Op* op = As<Op>(node->action)) {
        RETURN_IF_ERROR(LowerOp(*node, *op));
      } else if (const auto* concat = As<Concat>(node->action)) {
        RETURN_IF_ERROR(LowerConcat(*node, concat->axis));
      } else {
        RETURN_IF_ERROR(LowerView(*node));
      }
    }
    for (size_t i = 0; i < graph_.outputs().size(); ++i) {
      if (program_.outputs[i].operand.view.elements() == 0) continue;
      name_ = &graph_.outputs()[i].name;
      RETURN_IF_ERROR(Move(Read(graph_.outputs()[i].value), program_.outputs[i].operand));
    }
    return absl::OkStatus();
  }

 private:
  const Operand& Read(Value value) {
    std::optional<Operand>& operand = operands_[value];
    if (!operand) operand = program_.AddConstant(*graph_.constant(value));
    return *operand;
  }

  absl::StatusOr<Operand> ReadPixels(Value value) {
    if (Read(value).view.PixelStride()) return Read(value);
    std::optional<Operand>& copy = pixel_copies_[value];
    if (!copy) {
      copy = NewBuffer(PixelLayout(graph_.type(value), rules_));
      RETURN_IF_ERROR(Move(Read(value), *copy));
    }
    return *copy;
  }

  Operand NewBuffer(const View& view) { return program_.AddBuffer(Buffer::Role::kTemporary, view); }

  absl::Status AddStep(const Op& op, std::vector<Operand> inputs,
                       const std::vector<Operand>& outputs) {
    // Homes are disjoint, but MayOverlap cannot always prove it.
    std::vector<Operand> written;
    for (const Operand& output : outputs) {
      const auto overlaps = [&](const Operand& other) { return MayOverlap(other, output); };
      const bool unsure =
          std::ranges::any_of(inputs, overlaps) || std::ranges::any_of(written, overlaps);
      written.push_back(unsure ? NewBuffer(ArrangedLike(output.view, output.view.type())) : output);
    }
    ASSIGN_OR_RETURN(Step step, MakeStep(op, std::move(inputs), written, *name_));
    program_.steps.push_back(std::move(step));
    for (size_t i = 0; i < outputs.size(); ++i) RETURN_IF_ERROR(Move(written[i], outputs[i]));
    return absl::OkStatus();
  }

  // Makes `to` hold the elements of `from`, in row-major order.
  absl::Status Move(Operand from, Operand to) {
    if (from.view.shape != to.view.shape) {
      const std::optional<Dims> shape = CommonShape(from.view, to.view);
      if (!shape) {
        const Operand dense = NewBuffer(View::Dense(from.view.type()));
        RETURN_IF_ERROR(Move(from, dense));
        return Move({dense.buffer, *dense.view.Reshaped(to.view.shape)}, to);
      }
      from.view = *from.view.Reshaped(*shape);
      to.view = *to.view.Reshaped(*shape);
    }
    if (SamePlaces(from, to)) return absl::OkStatus();
    return AddStep(Copy{}, {std::move(from)}, {std::move(to)});
  }

  absl::Status LowerOp(const Node& node, const Op& op) {
    const Placement& first = placements_[node.outputs[0]];
    const Copy* copy = As<Copy>(node.action);
    if (copy && copy->rounding == Copy::Rounding::kNearestEven && first.copied_later &&
        !first.home) {
      // Until that copy, the operand has another type than its value.
      operands_[node.outputs[0]] = Read(node.inputs[0]);
      return absl::OkStatus();
    }
    std::vector<Operand> inputs(node.inputs.size());
    for (int i = 0; i < std::ssize(inputs); ++i) {
      if (ReadsPixels(node, i)) {
        ASSIGN_OR_RETURN(inputs[i], ReadPixels(node.inputs[i]));
      } else {
        inputs[i] = Read(node.inputs[i]);
      }
    }
    std::vector<Operand> outputs;
    for (const Value output : node.outputs) {
      const Placement& placement = placements_[output];
      outputs.push_back(placement.home ? *placement.home : NewBuffer(placement.natural));
      operands_[output] = outputs.back();
    }
    return AddStep(op, std::move(inputs), outputs);
  }

  absl::Status LowerView(const Node& node) {
    const Operand& input = Read(node.inputs[0]);
    const Value result = node.outputs[0];
    const TensorType& type = graph_.type(result);
    const Placement& placement = placements_[result];
    std::optional<View> view = Rearranged(input.view, node.action, type.shape());
    if (view && (view->dtype == type.dtype() || placement.copied_later)) {
      operands_[result] = {input.buffer, *std::move(view)};
      return absl::OkStatus();
    }
    operands_[result] =
        placement.home ? *placement.home
                       : NewBuffer(placement.wanted.value_or(ArrangedForReshape(input.view, type)));
    return Move(input, *operands_[result]);
  }

  // The parts as one view, if they already lie side by side.
  std::optional<Operand> Adjoined(const Node& node, int axis) {
    if (graph_.constant(node.inputs[0])) return std::nullopt;
    Operand whole = Read(node.inputs[0]);
    whole.view.shape = graph_.type(node.outputs[0]).shape();
    int64_t start = 0;
    for (const Value part : node.inputs) {
      const int64_t count = graph_.type(part).dim(axis);
      if (!SamePlaces(Read(part), {whole.buffer, whole.view.Sliced(axis, start, count)})) {
        return std::nullopt;
      }
      start += count;
    }
    return whole;
  }

  absl::Status LowerConcat(const Node& node, int axis) {
    std::optional<Operand>& result = operands_[node.outputs[0]];
    result = Adjoined(node, axis);
    if (result) return absl::OkStatus();
    result = placements_[node.outputs[0]].home;
    int64_t start = 0;
    for (const Value part : node.inputs) {
      const int64_t count = graph_.type(part).dim(axis);
      RETURN_IF_ERROR(Move(Read(part), {result->buffer, result->view.Sliced(axis, start, count)}));
      start += count;
    }
    return absl::OkStatus();
  }

  const Graph& graph_;
  const LayoutRules& rules_;
  Program& program_;
  const Uses uses_;
  const ByValue<Placement> placements_;
  ByValue<std::optional<Operand>> operands_;
  ByValue<std::optional<Operand>> pixel_copies_;
  const std::string* name_ = nullptr;  // For the steps added now.
};

}  // namespace

absl::StatusOr<Program> Lower(const Graph& graph, const LayoutRules& rules) {
  Program program;
  for (const Graph::Port& port : graph.inputs()) {
    ASSIGN_OR_RETURN(Program::Port input, AddPort(graph, port, Buffer::Role::kInput, program));
    program.inputs.push_back(std::move(input));
  }
  for (const Graph::Port& port : graph.outputs()) {
    ASSIGN_OR_RETURN(Program::Port output, AddPort(graph, port, Buffer::Role::kOutput, program));
    program.outputs.push_back(std::move(output));
  }
  RETURN_IF_ERROR(Lowering(graph, rules, program).Run());
  return program;
}

}  // namespace convlane::graph
