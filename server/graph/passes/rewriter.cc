#include "server/graph/passes/rewriter.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/status/status_macros.h"
#include "kernels/ops/key.h"
#include "server/graph/uses.h"

namespace convlane::graph {

absl::StatusOr<Graph> Rewriter::Run(const Graph& source, Rule rule, bool simplifies) {
  Rewriter rewriter(source, simplifies);
  Graph& graph = rewriter.graph_;
  const Uses uses(source);
  ByValue<Maybe> replacements(source);
  const auto replace = [&](Value old, Value value) {
    replacements[old] = value;
    rewriter.facts(value).uses += uses.count[old];
  };
  const auto replacement = [&](Value old) {
    if (!replacements[old]) replace(old, graph.AddDerived(*source.constant(old)));
    return *replacements[old];
  };

  for (const Graph::Port& port : source.inputs()) {
    replace(port.value, graph.AddInput(port.name, source.type(port.value), port.strides));
  }
  for (const Node* node : uses.live_nodes) {
    Draft draft{.source = *node, .inputs = node->inputs, .type = source.type(node->outputs[0])};
    for (Value& input : draft.inputs) input = replacement(input);
    rewriter.NameAfter(*node);
    Maybe value = rule(rewriter, draft);
    if (node->outputs.size() > 1) {
      ASSIGN_OR_RETURN(const std::vector<Value> values,
                       graph.ApplyAll(*draft.as<Op>(), draft.inputs, draft.type.dtype()));
      for (size_t i = 0; i < values.size(); ++i) replace(node->outputs[i], values[i]);
      continue;
    }
    if (!value) {
      ASSIGN_OR_RETURN(value, rewriter.Add(node->action, std::move(draft.inputs),
                                           draft.type.shape(), draft.type.dtype()));
    }
    replace(node->outputs[0], *value);
  }
  for (const Graph::Port& port : source.outputs()) {
    graph.SetNodeName(port.name);
    ASSIGN_OR_RETURN(const Value value,
                     graph.Converted(replacement(port.value), source.type(port.value).dtype()));
    graph.AddOutput(port.name, value);
  }
  return std::move(graph);
}

Rewriter::Facts& Rewriter::facts(Value value) {
  facts_.resize(graph_.value_count());
  return facts_[static_cast<int>(value)];
}

int Rewriter::UseCount(Value value) const {
  const size_t index = static_cast<int>(value);
  return index < facts_.size() ? facts_[index].uses : 0;
}

int Rewriter::depth(Value value) const {
  const size_t index = static_cast<int>(value);
  return index < facts_.size() ? facts_[index].depth : 0;
}

std::optional<float> Rewriter::Scalar(Value value) const {
  const Tensor* tensor = constant(value);
  if (!tensor || !IsFloat(tensor->dtype()) || tensor->type().elements() != 1) return std::nullopt;
  return tensor->ToFloats()[0];
}

Rewriter::Contents Rewriter::ContentsOf(Value value) {
  const Tensor* tensor = constant(value);
  if (!tensor) return {};
  const auto [entry, is_new] = contents_.try_emplace(tensor->bytes().data());
  Contents& contents = entry->second;
  if (is_new) {
    const std::vector<float> all = tensor->ToFloats();
    contents.finite = std::ranges::all_of(all, [](float x) { return std::isfinite(x); });
    if (!all.empty() && std::ranges::count(all, all[0]) == std::ssize(all)) contents.fill = all[0];
  }
  return contents;
}

Rewriter::Made<Elementwise> Rewriter::Call(Value value, Function function) const {
  const Made<Elementwise> made = MadeBy<Elementwise>(value);
  const bool matches =
      made && made->function == function && made->activation.kind == Activation::Kind::kNone;
  return matches ? made : Made<Elementwise>();
}

std::string Rewriter::KeyOf(const Action& action, const std::vector<Value>& inputs,
                            const Dims& shape, std::optional<DType> dtype) const {
  std::string key;
  AppendToKey(key, action.index());
  if (const Op* op = As<Op>(action)) {
    AppendKey(*op, key);
    AppendToKey(key, dtype.has_value(), dtype.value_or(DType::kBool));
  } else if (const auto* transpose = As<Transpose>(action)) {
    AppendToKey(key, transpose->order);
  } else if (const auto* concat = As<Concat>(action)) {
    AppendToKey(key, concat->axis);
  } else {
    if (const auto* slice = As<Slice>(action)) {
      AppendToKey(key, slice->axis, slice->start, slice->step);
    }
    AppendToKey(key, shape);
  }
  for (const Value input : inputs) {
    // Exporters write a new constant for each use of a number.
    const Tensor* tensor = constant(input);
    const bool is_number = tensor && tensor->type().elements() == 1;
    AppendToKey(key, is_number);
    if (is_number) {
      AppendToKey(key, tensor->dtype(), tensor->type().rank(), tensor->bytes());
    } else {
      AppendToKey(key, input);
    }
  }
  return key;
}

absl::StatusOr<Value> Rewriter::Add(const Action& action, std::vector<Value> inputs,
                                    const Dims& shape, std::optional<DType> dtype) {
  if (!simplifies_) return AddAsIs(action, std::move(inputs), shape, dtype);
  if (const Maybe shorter = Shortened(action, inputs, shape)) return *shorter;
  std::string key = KeyOf(action, inputs, shape, dtype);
  if (const auto found = by_key_.find(key); found != by_key_.end()) return found->second;
  ASSIGN_OR_RETURN(const Value value, AddAsIs(action, std::move(inputs), shape, dtype));
  by_key_.emplace(std::move(key), value);
  return value;
}

absl::StatusOr<Value> Rewriter::AddAsIs(const Action& action, std::vector<Value> inputs,
                                        const Dims& shape, std::optional<DType> dtype) {
  const Value x = inputs[0];
  int deepest = 0;
  for (const Value input : inputs) deepest = std::max(deepest, depth(input));
  absl::StatusOr<Value> value = x;
  if (const Op* op = As<Op>(action)) {
    if (As<Copy>(action) && dtype == type(x).dtype()) return x;
    value = graph_.Apply(*op, std::move(inputs), dtype);
    ++deepest;
  } else if (const auto* concat = As<Concat>(action)) {
    value = graph_.Concatenated(std::move(inputs), concat->axis);
  } else if (const auto* transpose = As<Transpose>(action)) {
    value = graph_.Transposed(x, transpose->order);
  } else if (const auto* slice = As<Slice>(action)) {
    value = graph_.Sliced(x, slice->axis, slice->start, shape[slice->axis], slice->step);
  } else {
    value = As<Reshape>(action) ? graph_.Reshaped(x, shape) : graph_.BroadcastTo(x, shape);
  }
  if (value.ok()) facts(*value).depth = deepest;
  return value;
}

// What was added is already short, so none of this goes more than one node back.
Maybe Rewriter::Shortened(const Action& action, const std::vector<Value>& inputs,
                          const Dims& shape) {
  const Value x = inputs[0];
  if (As<Reshape>(action)) {
    if (shape == this->shape(x)) return x;
    if (const auto earlier = MadeBy<Reshape>(x)) return Reshaped(earlier.input(), shape);
  } else if (const auto* transpose = As<Transpose>(action)) {
    if (const auto earlier = MadeBy<Transpose>(x)) {
      Dims order = transpose->order;
      for (int64_t& axis : order) axis = earlier->order[axis];
      return Transposed(earlier.input(), order);
    }
  } else if (const auto* slice = As<Slice>(action)) {
    if (const auto earlier = MadeBy<Slice>(x); earlier && earlier->axis == slice->axis) {
      return Sliced(earlier.input(), slice->axis, earlier->start + slice->start * earlier->step,
                    shape[slice->axis], slice->step * earlier->step);
    }
  } else if (const auto* concat = As<Concat>(action)) {
    return JoinedSlices(inputs, concat->axis);
  }
  return std::nullopt;
}

// Undoes a split whose neighbouring pieces are concatenated again.
Maybe Rewriter::JoinedSlices(const std::vector<Value>& parts, int axis) {
  const auto piece = [&](Value part) {
    const Made<Slice> slice = MadeBy<Slice>(part);
    return slice && slice->axis == axis && slice->step == 1 ? slice : Made<Slice>();
  };
  std::vector<Maybe> joined = {parts[0]};
  for (size_t i = 1; i < parts.size(); ++i) {
    const Made<Slice> last = joined.back() ? piece(*joined.back()) : Made<Slice>();
    const Made<Slice> next = piece(parts[i]);
    const int64_t count = last ? shape(*joined.back())[axis] : 0;
    if (last && next && last.input() == next.input() && last->start + count == next->start) {
      joined.back() = Sliced(last.input(), axis, last->start, count + shape(parts[i])[axis]);
    } else {
      joined.emplace_back(parts[i]);
    }
  }
  if (joined.size() == parts.size()) return std::nullopt;
  return Concatenated(joined, axis);
}

Maybe Rewriter::TryAdd(const Action& action, const std::vector<Maybe>& inputs, const Dims& shape,
                       std::optional<DType> dtype) {
  std::vector<Value> values;
  for (const Maybe input : inputs) {
    if (!input) return std::nullopt;
    values.push_back(*input);
  }
  const absl::StatusOr<Value> value = Add(action, std::move(values), shape, dtype);
  return value.ok() ? Maybe(*value) : std::nullopt;
}

Maybe Rewriter::Apply(const Op& op, const std::vector<Maybe>& inputs, std::optional<DType> result) {
  return TryAdd(op, inputs, {}, result);
}

Maybe Rewriter::Reshaped(Maybe x, const Dims& shape) { return TryAdd(Reshape{}, {x}, shape); }

Maybe Rewriter::BroadcastTo(Maybe x, const Dims& shape) { return TryAdd(Broadcast{}, {x}, shape); }

Maybe Rewriter::Transposed(Maybe x, const Dims& order) { return TryAdd(Transpose{order}, {x}); }

Maybe Rewriter::Sliced(Maybe x, int axis, int64_t start, int64_t count, int64_t step) {
  if (!x) return std::nullopt;
  Dims result = shape(*x);
  result[axis] = count;
  return TryAdd(Slice{.axis = axis, .start = start, .step = step}, {x}, result);
}

Maybe Rewriter::Concatenated(const std::vector<Maybe>& parts, int axis) {
  return TryAdd(Concat{axis}, parts);
}

Maybe Rewriter::Converted(Maybe x, DType dtype) { return Apply(Copy{}, {x}, dtype); }

}  // namespace convlane::graph
