// The rules of RunTimeSizes for operators that may make, change or remove a counted axis.
#include <algorithm>
#include <cmath>
#include <vector>

#include "absl/status/status_macros.h"
#include "server/onnx/sizes/places.h"
#include "server/onnx/sizes/run_time_sizes.h"
#include "server/onnx/sizes/size_list.h"

namespace convlane::onnx {
namespace {

using enum Function;

// What no value of the type is below. Scalar saturates it for integers.
double Lowest(DType dtype) { return dtype == DType::kBool ? 0 : -INFINITY; }

}  // namespace

RunTimeSizes::Lowered RunTimeSizes::LowerSlice(const Task& task) {
  RETURN_IF_ERROR(task.lower(task.inputs).status());  // The bounds are known if this passes.
  const Call& call = task.call;
  CountedAxis counted = *task.inputs[0]->counted;
  const Dims starts = call.InputOrInts(1, "starts");
  Dims axes = call.InputOrInts(3, "axes");
  if (axes.empty()) axes = Iota(0, std::ssize(starts));
  ASSIGN_OR_RETURN(axes, ResolveAxes(axes, call.rank(call.input())));
  const auto index = std::ranges::find(axes, counted.axis) - axes.begin();
  if (index == std::ssize(axes)) return Carrying(task, counted);

  const int64_t start = starts[index];
  const int64_t end = call.InputOrInts(2, "ends")[index];
  if (start < 0 || end < 0 || (call.has_input(4) && call.InputInts(4)[index] != 1)) {
    return NoRule("a step, or a bound from the end,");
  }
  if (counted.is_cut) {
    // What was cut off matters only if the slice would reach it.
    ASSIGN_OR_RETURN(
        counted.is_cut,
        builder_.Map(kAnd, {*counted.is_cut, builder_.Map(kLess, {counted.count, Whole(end)})}));
  }
  ASSIGN_OR_RETURN(counted.count, builder_.Map(kMin, {counted.count, Whole(end)}));
  if (start > 0) {
    const Result from_start = builder_.Map(kMax, {counted.count, Whole(start)});
    ASSIGN_OR_RETURN(counted.count, builder_.Map(kSub, {from_start, Whole(start)}));
  }
  counted.when_empty = std::max(std::min(counted.when_empty, end), start) - start;
  return Carrying(task, counted);
}

// Padding by what the count lacks gives the axis a fixed size again.
RunTimeSizes::Lowered RunTimeSizes::LowerPad(Task task) {
  const Call& call = task.call;
  if (call.String("mode", "constant") != "constant") return NoRule("that mode");
  if (!call.has_input(1)) return NoRule("the Pad of opsets before 11");
  const Operand pads = *task.inputs[1];
  ASSIGN_OR_RETURN(const SizeList list, SizeList::Of(builder_, pads));
  CountedAxis counted = *task.inputs[0]->counted;
  RequireWhole(counted);
  counted.is_cut.reset();
  const bool has_filler = call.has_input(2) && call.elements(call.input(2)) > 0;
  RETURN_IF_ERROR(
      Fill(*task.inputs[0], has_filler ? builder_.Reshape(call.input(2), {}) : Whole(0)));
  task.inputs[1] = WhenFull(pads);
  ASSIGN_OR_RETURN(Operands outputs, task.lower(task.inputs));

  const int rank = call.rank(call.input());
  ASSIGN_OR_RETURN(const Dims axes,
                   ResolveAxes(call.has_input(3) ? call.InputInts(3) : Iota(0, rank), rank));
  const auto before = std::ranges::find(axes, counted.axis) - axes.begin();
  if (before == std::ssize(axes) || !outputs[0]) return NoRule("padding only other axes");
  const int64_t after = before + std::ssize(axes);
  if (list.when_full[before] < 0 || list.varying.value_or(after) != after ||
      std::abs(static_cast<double>(list.when_empty[after])) > kMaxElements) {
    return NoRule("such padding");
  }
  const Result added = builder_.Reshape(builder_.Slice(pads.value, 0, after, 1), {});
  RETURN_IF_ERROR(RequireList(pads, list.varying, added));
  ASSIGN_OR_RETURN(counted.count, builder_.Map(kAdd, {builder_.Map(kAdd, {counted.count, added}),
                                                      Whole(list.when_full[before])}));
  counted.when_empty += list.when_full[before] + list.when_empty[after];
  const int64_t capacity = builder_.dim(outputs[0]->value, counted.axis);
  const bool is_fixed = counted.when_empty == capacity;
  if (counted.when_empty < 0 || counted.when_empty > capacity) return NoRule("such padding");
  guards_.RequireWithin(counted.count, is_fixed ? capacity : 0, capacity, kOtherSize);
  if (!is_fixed) outputs[0]->counted = counted;
  return outputs;
}

// The stored parts are joined, and then the elements that exist move to the front.
RunTimeSizes::Lowered RunTimeSizes::LowerConcat(const Task& task) {
  ASSIGN_OR_RETURN(Operands outputs, task.lower(task.inputs));
  ASSIGN_OR_RETURN(const int axis, task.call.Axis(0));
  const auto is_counted_elsewhere = [&](const std::optional<Operand>& x) {
    return IsCounted(x) && x->counted->axis != axis;
  };
  if (std::ranges::any_of(task.inputs, is_counted_elsewhere)) return LowerAlongAxes(task);
  if (!outputs[0]) return outputs;

  CountedAxis counted{.axis = axis};
  std::vector<Result> flags;
  for (const std::optional<Operand>& x : task.inputs) {
    const int64_t size = builder_.dim(x->value, axis);
    if (x->counted) RequireWhole(*x->counted);
    flags.push_back(x->counted ? builder_.Reshape(Exists(*x), {size})
                               : builder_.Filled(DType::kBool, {size}, 1));
    counted.when_empty += x->counted ? x->counted->when_empty : size;
  }
  ASSIGN_OR_RETURN(const Places places, Places::Of(builder_, builder_.Concat(flags, 0)));
  ASSIGN_OR_RETURN(outputs[0]->value, builder_.Take(outputs[0]->value, axis, places.indices));
  counted.count = places.count;
  outputs[0]->counted = counted;
  return outputs;
}

// What lies beyond the count is made the reduction's identity.
RunTimeSizes::Lowered RunTimeSizes::LowerReduction(Task task) {
  const std::string& op = task.node.op;
  if (!IsOneOf(op, "ReduceMax ReduceMin ReduceProd ReduceSum")) return NoRule();
  Operand& x = *task.inputs[0];
  const DType dtype = builder_.dtype(x.value);
  const double identity = op == "ReduceMax"    ? Lowest(dtype)
                          : op == "ReduceMin"  ? INFINITY
                          : op == "ReduceProd" ? 1
                                               : 0;
  RequireWhole(*x.counted);
  RETURN_IF_ERROR(Fill(x, builder_.Scalar(identity, dtype)));
  return task.lower(task.inputs);
}

// What lies beyond the count is made to rank last. Of equals, the earlier comes first.
RunTimeSizes::Lowered RunTimeSizes::LowerTopK(Task task) {
  Operand& x = *task.inputs[0];
  ASSIGN_OR_RETURN(const int axis, task.call.Axis(-1));
  if (axis != x.counted->axis) return Carrying(task, *x.counted);
  const DType dtype = builder_.dtype(x.value);
  const double highest = IsFloat(dtype) ? NAN : INFINITY;
  RequireWhole(*x.counted);
  RETURN_IF_ERROR(
      Fill(x, builder_.Scalar(task.call.Int("largest", 1) != 0 ? Lowest(dtype) : highest, dtype)));

  const bool k_varies = task.call.has_input(1) && task.inputs[1]->extremes;
  std::optional<CountedAxis> best;
  if (k_varies) {
    ASSIGN_OR_RETURN(best, CountedBy(*task.inputs[1]));
    best->axis = axis;
    task.inputs[1] = WhenFull(*task.inputs[1]);
  }
  ASSIGN_OR_RETURN(Operands outputs, best ? Carrying(task, *best) : task.lower(task.inputs));
  const Result k = best                     ? best->count
                   : task.call.has_input(1) ? Whole(task.call.InputInts(1)[0])
                                            : Whole(task.call.Int("k"));
  ASSIGN_OR_RETURN(const Value is_too_many, builder_.Map(kLess, {x.counted->count, k}));
  guards_.Forbid([=](Builder&) { return is_too_many; }, "k is more than the axis's size");
  return outputs;
}

RunTimeSizes::Lowered RunTimeSizes::LowerConstantOfShape(Task task) {
  ASSIGN_OR_RETURN(const CountedAxis counted, CountedBy(*task.inputs[0]));
  task.inputs[0] = WhenFull(*task.inputs[0]);
  return Carrying(task, counted);
}

// For an If that only keeps its other branch from an empty tensor. That branch then always runs.
RunTimeSizes::Lowered RunTimeSizes::LowerIf(const Task& task) {
  const Operand& condition = *task.inputs[0];
  const auto branch = [&](Value constant, const Result& is_taken) {
    // What one branch checks does not hold outside it.
    const std::tuple checked(required_whole_, indices_);
    const size_t first_guard = guards_.size();
    Lowered outputs = task.lower({Operand{constant}});
    guards_.Restrict(first_guard, is_taken);
    std::tie(required_whole_, indices_) = checked;
    return outputs;
  };
  const Result has_some =
      builder_.Reshape(builder_.Map(kEqual, {condition.value, condition.extremes->when_full}), {});
  RETURN_IF_ERROR(has_some.status());
  ASSIGN_OR_RETURN(const Operands none,
                   branch(condition.extremes->when_empty, builder_.Map(kNot, {has_some})));
  ASSIGN_OR_RETURN(Operands some, branch(condition.extremes->when_full, has_some));
  if (none.size() != some.size()) return Invalid("its branches have unlike numbers of outputs");
  for (size_t i = 0; i < some.size(); ++i) {
    std::optional<CountedAxis>& counted = some[i]->counted;
    Dims emptied = builder_.shape(some[i]->value);
    if (counted) emptied[counted->axis] = 0;
    if (!counted || builder_.shape(none[i]->value) != emptied) {
      return NoRule("an If whose result is not empty for an empty selection");
    }
    ASSIGN_OR_RETURN(counted->count, builder_.Map(kWhere, {has_some, counted->count, Whole(0)}));
    counted->when_empty = 0;
    if (!counted->is_cut) continue;
    ASSIGN_OR_RETURN(counted->is_cut, builder_.Map(kAnd, {has_some, *counted->is_cut}));
  }
  return some;
}

absl::StatusOr<CountedAxis> RunTimeSizes::CountedBy(const Operand& sizes) {
  ASSIGN_OR_RETURN(const SizeList list, SizeList::Of(builder_, sizes));
  const int64_t index = list.varying.value();  // Otherwise Settled has made it a constant.
  if (list.when_empty[index] < 0 || list.when_empty[index] > list.when_full[index]) {
    return NoRule("a size that is negative, or falls as more is selected,");
  }
  CountedAxis counted{.axis = static_cast<int>(index), .when_empty = list.when_empty[index]};
  ASSIGN_OR_RETURN(counted.count, builder_.Reshape(builder_.Slice(sizes.value, 0, index, 1), {}));
  guards_.RequireWithin(counted.count, 0, list.when_full[index], kOtherSize);
  if (list.when_full.size() == 1) return counted;
  RETURN_IF_ERROR(RequireList(sizes, index, counted.count));
  return counted;
}

}  // namespace convlane::onnx
