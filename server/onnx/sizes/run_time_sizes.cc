#include "server/onnx/sizes/run_time_sizes.h"

#include <algorithm>
#include <cmath>
#include <string_view>
#include <vector>

#include "absl/status/status_macros.h"
#include "server/onnx/limits.h"
#include "server/onnx/sizes/size_list.h"

namespace convlane::onnx {
namespace {

using enum Function;

constexpr std::string_view kElementwise =
    "Abs Add And Cast CastLike Ceil Clip Cos Div Equal Exp Floor Greater GreaterOrEqual Identity "
    "IsInf IsNaN Less LessOrEqual Log Max Mean Min Mod Mul Neg Not Or Pow Reciprocal Relu Round "
    "Sigmoid Sign Sin Sqrt Sub Sum Tanh Where Xor";
constexpr std::string_view kAlongAxes =
    "ArgMax ArgMin ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum Split";

bool HasExtremes(const std::optional<Operand>& x) { return x && x->extremes; }
bool IsItself(const std::optional<Operand>& x) { return !x || x->form == Operand::Form::kItself; }

std::optional<Value> CountOf(const Operand& x) {
  return x.counted ? std::optional(x.counted->count) : std::nullopt;
}

int64_t CountBelow(const Dims& axes, int axis) {
  return std::ranges::count_if(axes, [&](int64_t each) { return each < axis; });
}

}  // namespace

Operand RunTimeSizes::Settled(const Operand& x) {
  if (!x.extremes || !std::ranges::equal(builder_.constant(x.extremes->when_empty)->bytes(),
                                         builder_.constant(x.extremes->when_full)->bytes())) {
    return x;
  }
  RequireEqual(x.value, x.extremes->when_full);
  return WhenFull(x);
}

absl::StatusOr<Operands> RunTimeSizes::Lower(const Node& node, const Call& call,
                                             const Operands& inputs, LowerAsIs lower) {
  if (std::ranges::none_of(inputs, IsCounted) && std::ranges::none_of(inputs, HasExtremes)) {
    return lower(inputs);
  }
  const Task task = {node, call, inputs, lower};
  const std::string& op = node.op;
  if (std::ranges::none_of(inputs, IsCounted)) {
    if (op == "If") return LowerIf(task);
    return op == "ConstantOfShape" ? LowerConstantOfShape(task) : LowerOnSizes(task);
  }
  if (node.stands_for != StandsFor::kItself || !std::ranges::all_of(inputs, IsItself)) {
    return NoRule("DOUBLE or INT16");
  }
  if (IsOneOf(op, kElementwise)) return LowerElementwise(task);
  if (IsOneOf(op, "Gather GatherND")) return LowerGather(task);
  if (IsOneOf(op, "NonMaxSuppression NonZero")) return LowerSelection(task);
  if (op == "Concat") return LowerConcat(task);
  if (!IsCounted(inputs[0])) return NoRule();
  if (IsOneOf(op, kAlongAxes)) return LowerAlongAxes(task);
  if (std::any_of(inputs.begin() + 1, inputs.end(), IsCounted)) return NoRule();
  if (IsOneOf(op, "Shape Size")) return LowerShape(task);
  if (IsOneOf(op, "Squeeze Transpose Unsqueeze")) return LowerAxisMove(task);
  if (op == "Reshape") return LowerReshape(task);
  if (op == "Flatten") return LowerFlatten(task);
  if (op == "Expand") return LowerExpand(task);
  if (op == "TopK") return LowerTopK(task);
  if (op == "Slice") return LowerSlice(task);
  return op == "Pad" ? LowerPad(task) : NoRule();
}

void RunTimeSizes::RequireWhole(const CountedAxis& counted) {
  if (!counted.is_cut || !required_whole_.insert(*counted.is_cut).second) return;
  guards_.Forbid([is_cut = *counted.is_cut](Builder&) { return is_cut; }, kTooManyBoxes);
}

// Arithmetic on sizes, which is also done at both extremes of the counts.
RunTimeSizes::Lowered RunTimeSizes::LowerOnSizes(const Task& task) {
  ASSIGN_OR_RETURN(Operands outputs, task.lower(task.inputs));
  const auto is_small = [&](const std::optional<Operand>& x) {
    return IsItself(x) && !IsCounted(x) && (!x || builder_.elements(x->value) <= kMaxListLength);
  };
  const auto follows_from_sizes = [&](const std::optional<Operand>& x) {
    return IsItself(x) && (!x || x->extremes || builder_.constant(x->value) != nullptr);
  };
  if (!std::ranges::all_of(task.inputs, follows_from_sizes) ||
      !std::ranges::all_of(outputs, is_small)) {
    return outputs;
  }
  const auto at = [&](Value Extremes::* extreme) {
    Operands inputs = task.inputs;
    for (std::optional<Operand>& x : inputs) {
      if (HasExtremes(x)) x = Operand{*x->extremes.*extreme};
    }
    return task.lower(inputs);
  };
  // One fails if it divides by a count, for instance. The results then cannot decide a shape.
  const Lowered empty = at(&Extremes::when_empty);
  const Lowered full = at(&Extremes::when_full);
  for (size_t i = 0; empty.ok() && full.ok() && i < outputs.size(); ++i) {
    if (!outputs[i] || builder_.constant(outputs[i]->value) != nullptr) continue;
    const Extremes extremes = {(*empty)[i]->value, (*full)[i]->value};
    if (builder_.constant(extremes.when_empty) && builder_.constant(extremes.when_full)) {
      outputs[i]->extremes = extremes;
    }
  }
  return outputs;
}

RunTimeSizes::Lowered RunTimeSizes::LowerShape(const Task& task) {
  const CountedAxis& counted = *task.inputs[0]->counted;
  const Dims shape = builder_.shape(task.inputs[0]->value);
  const auto position = [&](int64_t at) {
    return std::clamp<int64_t>(at < 0 ? at + std::ssize(shape) : at, 0, std::ssize(shape));
  };
  const int64_t start = position(task.call.Int("start"));
  const int64_t end = position(task.call.Int("end", INT64_MAX));
  if (counted.axis < start || counted.axis >= end) return task.lower(task.inputs);
  RequireWhole(counted);
  const auto with_count = [&](const Result& count) {
    if (task.node.op == "Size") {
      return builder_.Map(kMul, {count, Whole(Product(shape) / shape[counted.axis])});
    }
    std::vector<Result> sizes;
    for (int64_t axis = start; axis < end; ++axis) {
      sizes.push_back(builder_.Reshape(axis == counted.axis ? count : Whole(shape[axis]), {1}));
    }
    return builder_.Concat(sizes, 0);
  };
  Operand result{.extremes = Extremes{}};
  ASSIGN_OR_RETURN(result.value, with_count(counted.count));
  ASSIGN_OR_RETURN(result.extremes->when_empty, with_count(Whole(counted.when_empty)));
  ASSIGN_OR_RETURN(result.extremes->when_full, with_count(Whole(shape[counted.axis])));
  const bool is_folded = builder_.constant(result.extremes->when_empty) != nullptr &&
                         builder_.constant(result.extremes->when_full) != nullptr;
  if (!is_folded) return NoRule();
  return Operands{result};
}

// What lies beyond the count is made such that it is never selected.
RunTimeSizes::Lowered RunTimeSizes::LowerSelection(Task task) {
  Operands& inputs = task.inputs;
  if (task.node.op == "NonZero") {
    RequireWhole(*inputs[0]->counted);
    RETURN_IF_ERROR(Fill(*inputs[0], Whole(0)));
    return task.lower(inputs);
  }
  if (!IsCounted(inputs[0]) || !IsCounted(inputs[1]) || inputs[0]->counted->axis != 1 ||
      inputs[1]->counted->axis != 2 || std::any_of(inputs.begin() + 2, inputs.end(), IsCounted)) {
    return NoRule();
  }
  ASSIGN_OR_RETURN(const CountedAxis boxes, Common(*inputs[0]->counted, *inputs[1]->counted));
  RequireWhole(boxes);
  RETURN_IF_ERROR(Fill(*inputs[1], builder_.Scalar(-INFINITY)));
  return task.lower(inputs);
}

RunTimeSizes::Lowered RunTimeSizes::LowerElementwise(Task task) {
  if (task.node.op == "CastLike") task.inputs[1] = Operand{task.inputs[1]->value};
  const auto operands =
      std::span(task.inputs).first(task.node.op == "CastLike" ? 1 : task.inputs.size());
  const auto first = std::ranges::find_if(operands, IsCounted);
  if (first == operands.end()) return task.lower(task.inputs);
  CountedAxis counted = *(*first)->counted;
  const int64_t capacity = builder_.dim((*first)->value, counted.axis);
  const int from_end = builder_.rank((*first)->value) - counted.axis;
  int rank = 0;
  for (std::optional<Operand>& x : operands) {
    if (!x) continue;
    rank = std::max(rank, builder_.rank(x->value));
    const int axis = builder_.rank(x->value) - from_end;
    const int64_t size = axis < 0 ? 1 : builder_.dim(x->value, axis);
    if (x->counted ? x->counted->axis != axis || size != capacity : size != 1) {
      return NoRule("broadcasting with another size");
    }
    if (!x->counted) continue;
    ASSIGN_OR_RETURN(counted, Common(counted, *x->counted));
    // The checks of integer arithmetic would also see what lies beyond the count.
    if (IsOneOf(task.node.op, "Div Mod Pow") && !IsFloat(builder_.dtype(x->value))) {
      RETURN_IF_ERROR(Fill(*x, Whole(1)));
    }
  }
  counted.axis = rank - from_end;
  return Carrying(task, counted);
}

RunTimeSizes::Lowered RunTimeSizes::LowerAlongAxes(const Task& task) {
  const std::string& op = task.node.op;
  if (!IsCounted(task.inputs[0])) return NoRule();
  CountedAxis counted = *task.inputs[0]->counted;
  for (const std::optional<Operand>& x : std::span(task.inputs).subspan(1)) {
    if (IsCounted(x) != (op == "Concat")) return NoRule();
    if (op != "Concat") continue;
    if (x->counted->axis != counted.axis) return NoRule();
    ASSIGN_OR_RETURN(counted, Common(counted, *x->counted));
  }
  RETURN_IF_ERROR(task.lower(task.inputs).status());  // The axes are known if this passes.
  ASSIGN_OR_RETURN(const Dims axes,
                   ResolveAxes(op.starts_with("Reduce") ? task.call.InputOrInts(1, "axes")
                                                        : Dims{task.call.Int("axis")},
                               builder_.rank(task.inputs[0]->value)));
  const bool takes_all = axes.empty() && task.call.Int("noop_with_empty_axes") == 0;
  if (takes_all || std::ranges::count(axes, counted.axis) > 0) return LowerReduction(task);
  if (task.call.Int("keepdims", 1) == 0) {
    counted.axis -= static_cast<int>(CountBelow(axes, counted.axis));
  }
  return Carrying(task, counted);
}

RunTimeSizes::Lowered RunTimeSizes::LowerAxisMove(const Task& task) {
  ASSIGN_OR_RETURN(Operands outputs, task.lower(task.inputs));
  if (!outputs[0]) return outputs;
  CountedAxis counted = *task.inputs[0]->counted;
  const int rank = std::max(builder_.rank(task.inputs[0]->value), builder_.rank(outputs[0]->value));
  const bool transposes = task.node.op == "Transpose";
  ASSIGN_OR_RETURN(
      Dims axes,
      ResolveAxes(transposes ? task.call.Ints("perm") : task.call.InputOrInts(1, "axes"), rank));
  if (transposes) {
    counted.axis = axes.empty()
                       ? rank - 1 - counted.axis
                       : static_cast<int>(std::ranges::find(axes, counted.axis) - axes.begin());
  } else if (task.node.op == "Unsqueeze") {
    std::ranges::sort(axes);
    for (const int64_t axis : axes) counted.axis += axis <= counted.axis ? 1 : 0;
  } else {
    if (axes.empty() || std::ranges::count(axes, counted.axis) > 0) return NoRule();
    counted.axis -= static_cast<int>(CountBelow(axes, counted.axis));
  }
  outputs[0]->counted = counted;
  return outputs;
}

RunTimeSizes::Lowered RunTimeSizes::LowerReshape(Task task) {
  const Operand given = *task.inputs[1];
  ASSIGN_OR_RETURN(const SizeList list, SizeList::Of(builder_, given));
  task.inputs[1] = WhenFull(given);
  ASSIGN_OR_RETURN(Operands outputs, task.lower(task.inputs));
  if (!outputs[0]) return outputs;

  const int from = task.inputs[0]->counted->axis;
  const std::vector<int64_t>& sizes = list.when_full;
  const bool copies = from < std::ssize(sizes) && sizes[from] == 0;
  const int64_t axis =
      copies ? from : list.varying.value_or(std::ranges::find(sizes, -1) - sizes.begin());
  if (list.varying.value_or(axis) != axis) return NoRule("such a shape");
  ASSIGN_OR_RETURN(outputs[0]->counted, Reshaped(*task.inputs[0], outputs[0]->value, axis));
  RETURN_IF_ERROR(RequireList(given, list.varying, outputs[0]->counted->count));
  return outputs;
}

RunTimeSizes::Lowered RunTimeSizes::LowerFlatten(const Task& task) {
  ASSIGN_OR_RETURN(Operands outputs, task.lower(task.inputs));
  if (!outputs[0]) return outputs;
  const Operand& x = *task.inputs[0];
  const int64_t given = task.call.Int("axis", 1);
  const int64_t split = given < 0 ? given + builder_.rank(x.value) : given;
  ASSIGN_OR_RETURN(outputs[0]->counted,
                   Reshaped(x, outputs[0]->value, x.counted->axis < split ? 0 : 1));
  return outputs;
}

// The counted axis may swallow those after it, and the others may change among themselves.
absl::StatusOr<CountedAxis> RunTimeSizes::Reshaped(const Operand& x, Value result, int64_t axis) {
  CountedAxis counted = *x.counted;
  const Dims from = builder_.shape(x.value);
  const Dims to = builder_.shape(result);
  if (axis == std::ssize(to) || Product(to) == 0 ||
      Product(Part(to, 0, axis)) != Product(Part(from, 0, counted.axis)) ||
      to[axis] % from[counted.axis] != 0) {
    return NoRule("such a shape");
  }
  if (const int64_t factor = to[axis] / from[counted.axis]; factor > 1) {
    ASSIGN_OR_RETURN(counted.count, builder_.Map(kMul, {counted.count, Whole(factor)}));
    counted.when_empty *= factor;
  }
  counted.axis = static_cast<int>(axis);
  return counted;
}

RunTimeSizes::Lowered RunTimeSizes::LowerExpand(Task task) {
  ASSIGN_OR_RETURN(const SizeList list, SizeList::Of(builder_, *task.inputs[1]));
  CountedAxis counted = *task.inputs[0]->counted;
  const Dims from = builder_.shape(task.inputs[0]->value);
  const int64_t added = std::ssize(list.when_full) - std::ssize(from);
  const int64_t index = counted.axis + added;
  const int64_t wanted = list.varying ? from[counted.axis] : 1;
  if (list.varying.value_or(index) != index || (index >= 0 && list.when_full[index] != wanted)) {
    return NoRule("such a shape");
  }
  RETURN_IF_ERROR(RequireList(*task.inputs[1], list.varying, counted.count));
  task.inputs[1] = WhenFull(*task.inputs[1]);
  counted.axis += static_cast<int>(std::max<int64_t>(added, 0));
  return Carrying(task, counted);
}

RunTimeSizes::Lowered RunTimeSizes::LowerGather(Task task) {
  const Operand& data = *task.inputs[0];
  Operand& indices = *task.inputs[1];
  int axis = 0;
  if (task.node.op == "GatherND") {
    const Dims tuples = builder_.shape(indices.value);
    if (task.call.Int("batch_dims") != 0 || tuples.empty() ||
        (indices.counted && indices.counted->axis == std::ssize(tuples) - 1) ||
        (data.counted && tuples.back() != 1)) {
      return NoRule();
    }
    if (tuples.back() != 1) {
      RETURN_IF_ERROR(Fill(indices, Whole(0)));
      return Carrying(task, *indices.counted);
    }
    RETURN_IF_ERROR(ResolveAxis(axis, builder_.rank(data.value)).status());
  } else {
    ASSIGN_OR_RETURN(axis, task.call.Axis(0));
  }
  const bool has_tuples = task.node.op == "GatherND";
  if (data.counted && data.counted->axis != axis) {
    if (indices.counted) return NoRule();
    CountedAxis counted = *data.counted;
    if (counted.axis > axis) counted.axis += builder_.rank(indices.value) - (has_tuples ? 2 : 1);
    return Carrying(task, counted);
  }
  Result checked = CheckedIndices(indices, data, axis);
  if (has_tuples) {
    checked = builder_.Reshape(
        checked, Part(builder_.shape(indices.value), 0, builder_.rank(indices.value) - 1));
  }
  Operand result{.counted = indices.counted};
  ASSIGN_OR_RETURN(result.value, builder_.Take(data.value, axis, checked));
  if (result.counted) result.counted->axis += axis;
  return Operands{result};
}

RunTimeSizes::Lowered RunTimeSizes::Carrying(const Task& task, const CountedAxis& counted) {
  ASSIGN_OR_RETURN(Operands outputs, task.lower(task.inputs));
  for (std::optional<Operand>& output : outputs) {
    if (output && builder_.dim(output->value, counted.axis) > 0) output->counted = counted;
  }
  return outputs;
}

absl::StatusOr<CountedAxis> RunTimeSizes::Common(const CountedAxis& a, const CountedAxis& b) {
  if (a.count == b.count) return a;
  RequireWhole(a);
  RequireWhole(b);
  RequireEqual(a.count, b.count);
  return a;
}

Result RunTimeSizes::Exists(const Operand& x) {
  const Dims shape = builder_.shape(x.value);
  const int axis = x.counted->axis;
  const std::pair key(x.counted->count, shape[axis]);
  if (!exists_.contains(key)) {
    const Result positions = builder_.Positions({shape[axis]}, DType::kInt64);
    ASSIGN_OR_RETURN(exists_[key], builder_.Map(kLess, {positions, x.counted->count}));
  }
  Dims along(shape.size(), 1);
  along[axis] = shape[axis];
  return builder_.Reshape(exists_[key], along);
}

absl::Status RunTimeSizes::Fill(Operand& x, const Result& filler) {
  const Result typed = builder_.Convert(filler, builder_.dtype(x.value));
  ASSIGN_OR_RETURN(x.value, builder_.Map(kWhere, {Exists(x), x.value, typed}));
  return absl::OkStatus();
}

// Those beyond their own count go unchecked, which is safe because Gather clamps them.
Result RunTimeSizes::CheckedIndices(const Operand& indices, const Operand& data, int axis) {
  if (IsFloat(builder_.dtype(indices.value))) {
    return Invalid("the indices are floats; they must be integers");
  }
  const int64_t capacity = builder_.dim(data.value, axis);
  if (capacity == 0) return NoRule("gathering from an empty axis");
  if (!data.counted && guards_.BoundsOf(indices.value).Within(0, capacity - 1)) {
    return indices.value;
  }
  const std::tuple key(indices.value, CountOf(indices), CountOf(data), capacity);
  if (const auto found = indices_.find(key); found != indices_.end()) return found->second;

  if (data.counted) RequireWhole(*data.counted);
  const Result size = data.counted ? data.counted->count : Whole(capacity);
  const Result given = builder_.Convert(indices.value, DType::kInt64);
  const Result is_negative = builder_.Map(kLess, {given, Whole(0)});
  ASSIGN_OR_RETURN(const Value from_start,
                   builder_.Map(kWhere, {is_negative, builder_.Map(kAdd, {given, size}), given}));
  Result is_outside = builder_.Map(kOr, {builder_.Map(kLess, {from_start, Whole(0)}),
                                         builder_.Map(kLessOrEqual, {size, from_start})});
  if (indices.counted) is_outside = builder_.Map(kAnd, {is_outside, Exists(indices)});
  guards_.Forbid([=](Builder&) { return is_outside; }, "an index is out of range");
  return indices_[key] = from_start;
}

absl::Status RunTimeSizes::RequireList(const Operand& list, std::optional<int64_t> index,
                                       const Result& entry) {
  if (!list.extremes) return absl::OkStatus();
  Value wanted = list.extremes->when_full;
  if (index) {
    const Result positions = builder_.Positions(builder_.shape(wanted), DType::kInt64);
    const Result is_entry = builder_.Map(kEqual, {positions, Whole(*index)});
    ASSIGN_OR_RETURN(wanted, builder_.Map(kWhere, {is_entry, entry, wanted}));
  }
  RequireEqual(list.value, wanted);
  return absl::OkStatus();
}

void RunTimeSizes::RequireEqual(Value a, Value b) {
  guards_.Forbid([=](Builder& builder) { return builder.Map(kNot, {builder.Map(kEqual, {a, b})}); },
                 kOtherSize);
}

}  // namespace convlane::onnx
