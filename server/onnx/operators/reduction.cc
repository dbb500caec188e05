// Reductions, running sums and rankings.
#include <algorithm>
#include <limits>

#include "server/onnx/operator.h"

namespace convlane::onnx {
namespace {

using enum Function;

// Drops the reduced `axes` from y, unless the node keeps them.
Result Finished(Call& call, const Result& y, const Dims& axes) {
  if (!y.ok() || call.Int("keepdims", 1) != 0) return y;
  Dims shape = call.shape(*y);
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) shape.erase(shape.begin() + *axis);
  return call.Reshape(y, shape);
}

absl::StatusOr<Dims> ReducedAxes(const Call& call) {
  const int rank = call.rank(call.input());
  ASSIGN_OR_RETURN(Dims axes, ResolveAxes(call.InputOrInts(1, "axes"), rank));
  if (axes.empty() && call.Int("noop_with_empty_axes") == 0) return Iota(0, rank);
  std::ranges::sort(axes);
  return axes;
}

template <Reduction kReduction>
Result Plain(Call& call) {
  ASSIGN_OR_RETURN(const Dims axes, ReducedAxes(call));
  return Finished(call, call.Reduce(call.input(), kReduction, axes), axes);
}

Result Sum(Call& call, const Result& x, const Dims& axes) {
  return call.Reduce(x, Reduction::kSum, axes);
}
Result L1(Call& call, Value x, const Dims& axes) { return Sum(call, call.Map(kAbs, {x}), axes); }
Result SumSquare(Call& call, Value x, const Dims& axes) {
  return Sum(call, call.Map(kMul, {x, x}), axes);
}
Result L2(Call& call, Value x, const Dims& axes) {
  return call.Map(kSqrt, {SumSquare(call, x, axes)});
}
Result LogSum(Call& call, Value x, const Dims& axes) {
  return call.Map(kLog, {Sum(call, x, axes)});
}
Result LogSumExp(Call& call, Value x, const Dims& axes) {
  // Taking off the maximum keeps exp in range; an infinite one would give NaN.
  constexpr float kLargest = std::numeric_limits<float>::max();
  const Result peak = call.Activate(call.Reduce(x, Reduction::kMax, axes),
                                    {Activation::Kind::kClip, -kLargest, kLargest});
  const Result sum = Sum(call, call.Map(kExp, {call.Map(kSub, {x, peak})}), axes);
  return call.Map(kAdd, {call.Map(kLog, {sum}), peak});
}

// A reduction of several steps, between which floats are FP32.
template <Result (*kReduce)(Call&, Value, const Dims&)>
Result Composite(Call& call) {
  ASSIGN_OR_RETURN(const Dims axes, ReducedAxes(call));
  const DType dtype = call.dtype(call.input());
  ASSIGN_OR_RETURN(const Value x,
                   call.Convert(call.input(), IsFloat(dtype) ? DType::kFloat32 : dtype));
  return Finished(call, call.Convert(kReduce(call, x, axes), dtype), axes);
}

Result Reversed(Call& call, const Result& x, int axis) {
  const int64_t size = call.dim(call.input(), axis);
  return call.Slice(x, axis, size - 1, size, -1);
}

template <Reduction kReduction>
Result Arg(Call& call) {
  ASSIGN_OR_RETURN(const int axis, call.Axis(0));
  const bool last = call.Int("select_last_index") != 0;
  Result index =
      call.Reduce(last ? Reversed(call, call.input(), axis) : call.input(), kReduction, {axis});
  if (last) {
    const auto end = static_cast<double>(call.dim(call.input(), axis) - 1);
    index = call.Map(kSub, {call.Scalar(end, DType::kInt64), index});
  }
  return Finished(call, index, {axis});
}

// Adds copies shifted by 1, 2, 4 and so on.
Result CumSum(Call& call) {
  const Dims given = call.InputInts(1);
  if (given.size() != 1) return Invalid("axis has ", given.size(), " values; it must have 1");
  ASSIGN_OR_RETURN(const int axis, ResolveAxis(given[0], call.rank(call.input())));
  if (call.elements(call.input()) == 0) return call.input();
  const int64_t size = call.dim(call.input(), axis);
  const DType dtype = call.dtype(call.input());
  const DType wide = IsFloat(dtype) ? DType::kFloat32 : dtype;
  const auto shifted = [&](const Result& x, int64_t by) {
    Dims zeros = call.shape(call.input());
    zeros[axis] = by;
    return call.Concat({call.Filled(wide, zeros, 0), call.Slice(x, axis, 0, size - by)}, axis);
  };
  const bool reverse = call.Int("reverse") != 0;
  Result sums = call.Convert(call.input(), wide);
  if (reverse) sums = Reversed(call, sums, axis);
  if (call.Int("exclusive") != 0) sums = shifted(sums, 1);
  for (int64_t by = 1; by < size; by *= 2) sums = call.Map(kAdd, {sums, shifted(sums, by)});
  return call.Convert(reverse ? Reversed(call, sums, axis) : sums, dtype);
}

Result Top(Call& call) {
  ASSIGN_OR_RETURN(const int axis, call.Axis(-1));
  const Dims k = call.has_input(1) ? call.InputInts(1) : Dims{call.Int("k", -1)};
  if (k.size() != 1) return Invalid("k has ", k.size(), " values; it must have 1");
  if (k[0] == 0) {
    const Result none = call.Slice(call.input(), axis, 0, 0);
    call.SetOutput(1, call.Convert(none, DType::kInt64));
    return none;
  }
  ASSIGN_OR_RETURN(
      const std::vector<Value> outputs,
      call.graph().ApplyAll(TopK{axis, k[0], call.Int("largest", 1) != 0}, {call.input()}));
  call.SetOutput(1, outputs[1]);
  return outputs[0];
}

constexpr std::string_view kArgAttributes = "axis:int keepdims:int select_last_index:int";
constexpr std::string_view kReduceAttributes = "axes:ints keepdims:int noop_with_empty_axes:int";

constexpr Operator kOperators[] = {
    {"ArgMax", Arg<Reduction::kArgMax>, "x", kArgAttributes},
    {"ArgMin", Arg<Reduction::kArgMin>, "x", kArgAttributes},
    {"CumSum", CumSum, "xk", "exclusive:int reverse:int"},
    {"ReduceL1", Composite<L1>, "x|k", kReduceAttributes},
    {"ReduceL2", Composite<L2>, "x|k", kReduceAttributes},
    {"ReduceLogSum", Composite<LogSum>, "x|k", kReduceAttributes},
    {"ReduceLogSumExp", Composite<LogSumExp>, "x|k", kReduceAttributes},
    {"ReduceMax", Plain<Reduction::kMax>, "x|k", kReduceAttributes},
    {"ReduceMean", Plain<Reduction::kMean>, "x|k", kReduceAttributes},
    {"ReduceMin", Plain<Reduction::kMin>, "x|k", kReduceAttributes},
    {"ReduceProd", Plain<Reduction::kProduct>, "x|k", kReduceAttributes},
    {"ReduceSum", Plain<Reduction::kSum>, "x|k", kReduceAttributes},
    {"ReduceSumSquare", Composite<SumSquare>, "x|k", kReduceAttributes},
    {"TopK", Top, "x|k", "k:int axis:int largest:int sorted:int", 2},
};

}  // namespace

std::span<const Operator> ReductionOperators() { return kOperators; }

}  // namespace convlane::onnx
