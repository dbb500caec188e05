// Operators that pick elements out, or put tensors together.
#include <algorithm>
#include <numeric>

#include "kernels/ops/arithmetic.h"
#include "kernels/ops/formulas.h"
#include "server/onnx/operator.h"

namespace convlane::onnx {
namespace {

using enum Function;

Result Concat(Call& call) {
  if (call.Find<int64_t>("axis") == nullptr) return Invalid("it has no axis");
  const std::vector<Result> parts = call.inputs();
  int rank = 0;  // The highest: PyTorch lets an empty list of one axis join anything.
  for (const Result& part : parts) rank = std::max(rank, call.rank(*part));
  ASSIGN_OR_RETURN(const int axis, ResolveAxis(call.Int("axis"), rank));
  return call.Concat(parts, axis);
}

Result Split(Call& call) {
  ASSIGN_OR_RETURN(const int axis, call.Axis(0));
  const int64_t size = call.dim(call.input(), axis);
  const int count = call.output_count();
  Dims sizes = call.InputOrInts(1, "split");
  if (sizes.empty()) {
    sizes.assign(count, CeilDiv(size, count));
    sizes.back() = size - (count - 1) * sizes.front();
  }
  if (std::ssize(sizes) != count || call.Int("num_outputs", count) != count ||
      std::ranges::min(sizes) < 0 || std::ranges::max(sizes) > size ||
      std::reduce(sizes.begin(), sizes.end()) != size) {
    return Invalid("parts of ", ToString(sizes), " do not split ", size, " into ", count);
  }
  int64_t start = 0;
  for (int index = 0; index < count; start += sizes[index++]) {
    if (call.wants(index))
      call.SetOutput(index, call.Slice(call.input(), axis, start, sizes[index]));
  }
  return call.wants(0) ? call.outputs()[0] : call.input();
}

Result Slice(Call& call) {
  const Dims starts = call.InputOrInts(1, "starts");
  const Dims ends = call.InputOrInts(2, "ends");
  const Dims steps = call.has_input(4) ? call.InputInts(4) : Dims(starts.size(), 1);
  Dims axes = call.InputOrInts(3, "axes");
  if (axes.empty()) axes = Iota(0, std::ssize(starts));
  ASSIGN_OR_RETURN(axes, ResolveAxes(axes, call.rank(call.input())));
  if (starts.size() != axes.size() || ends.size() != axes.size() || steps.size() != axes.size()) {
    return Invalid("starts, ends, axes and steps differ in length");
  }
  Result x = call.input();
  for (size_t i = 0; i < axes.size(); ++i) {
    const int axis = static_cast<int>(axes[i]);
    const int64_t size = call.dim(call.input(), axis);
    const int64_t step = std::clamp(steps[i], -kMaxElements, kMaxElements);
    if (step == 0) return Invalid("a step is 0");
    if (size == 0) continue;
    const int64_t back = step < 0 ? 1 : 0;
    const int64_t start =
        std::clamp<int64_t>(starts[i] + (starts[i] < 0 ? size : 0), 0, size - back);
    const int64_t end = std::clamp<int64_t>(ends[i] + (ends[i] < 0 ? size : 0), -back, size - back);
    const int64_t length = std::max<int64_t>(step < 0 ? start - end : end - start, 0);
    x = call.Slice(x, axis, start, CeilDiv(length, std::abs(step)), step);
  }
  return x;
}

// Pads one axis with copies of its own elements.
Result PadFromInside(Call& call, Value x, int axis, int64_t before, int64_t after) {
  const int size = static_cast<int>(call.dim(x, axis));
  if (size == 0) return Invalid("axis ", axis, " is empty, so it has nothing to pad with");
  RETURN_IF_ERROR(call.tables().Spend(static_cast<double>(before + size + after)));
  const std::string mode = call.String("mode");
  const Border border = mode == "edge" ? Border::kReplicate : Border::kReflect;
  const bool wraps = mode == "wrap";
  std::vector<int64_t> indices;
  indices.reserve(before + size + after);
  for (auto i = static_cast<int>(-before); i < size + after; ++i) {
    indices.push_back(wraps ? (i % size + size) % size : BorderIndex(i, size, border));
  }
  return call.Take(x, axis, indices);
}

Result Pad(Call& call) {
  Value x = call.input();
  const Dims pads = call.InputOrInts(1, "pads");
  ASSIGN_OR_RETURN(
      const Dims axes,
      ResolveAxes(call.has_input(3) ? call.InputInts(3) : Iota(0, call.rank(x)), call.rank(x)));
  if (pads.size() != 2 * axes.size()) {
    return Invalid("pads has ", pads.size(), " values; it must have ", 2 * axes.size());
  }
  const bool has_value = call.has_input(2) && call.elements(call.input(2)) > 0;
  const Result value = call.Convert(
      has_value ? call.Reshape(call.input(2), {}) : call.Scalar(call.Float("value", 0)),
      call.dtype(x));
  for (size_t i = 0; i < axes.size(); ++i) {
    const int axis = static_cast<int>(axes[i]);
    const int64_t size = call.dim(x, axis);
    int64_t before = std::clamp(pads[i], -kMaxElements, kMaxElements);
    int64_t after = std::clamp(pads[axes.size() + i], -kMaxElements, kMaxElements);
    // Negative pads crop. What one takes beyond the data comes off the other end's padding.
    const int64_t start = std::clamp<int64_t>(-before, 0, size);
    const int64_t kept = std::clamp<int64_t>(size + after, start, size) - start;
    const int64_t added = size + before + after - kept;
    if (added < 0) return Invalid("the pads ", ToString(pads), " remove more than there is");
    ASSIGN_OR_RETURN(x, call.Slice(x, axis, start, kept));
    if (added == 0) continue;
    before = std::clamp<int64_t>(before, 0, added);
    after = added - before;
    const auto border = [&](int64_t width) {
      Dims shape = call.shape(x);
      shape[axis] = width;
      return call.Broadcast(value, shape);
    };
    ASSIGN_OR_RETURN(x, call.String("mode", "constant") == "constant"
                            ? call.Concat({border(before), x, border(after)}, axis)
                            : PadFromInside(call, x, axis, before, after));
  }
  return x;
}

Result GatherSlices(Call& call) {
  ASSIGN_OR_RETURN(const int axis, call.Axis(0));
  RETURN_IF_ERROR(call.guards().RequireIndices(call.input(1), call.dim(call.input(), axis)));
  return call.Take(call.input(), axis, call.input(1));
}

Result GatherElements(Call& call) {
  ASSIGN_OR_RETURN(const int axis, call.Axis(0));
  const Dims shape = call.shape(call.input(1));
  if (Product(shape) == 0) return call.Filled(call.dtype(call.input()), shape, 0);
  RETURN_IF_ERROR(call.guards().RequireIndices(call.input(1), call.dim(call.input(), axis)));
  // On the other axes, the indices may cover only the start of the data.
  Result x = call.input();
  for (int other = 0; other < std::min<int>(shape.size(), call.rank(call.input())); ++other) {
    if (other != axis) x = call.Slice(x, other, 0, shape[other]);
  }
  return call.Apply(Gather{axis}, {x, call.input(1)});
}

Result GatherNd(Call& call) {
  ASSIGN_OR_RETURN(const Rows rows, AsRows(call, call.Int("batch_dims")));
  return call.Take(rows.data, 0, rows.indices);
}

Result Trilu(Call& call) {
  const Dims shape = call.shape(call.input());
  const Dims k = call.has_input(1) ? call.InputInts(1) : Dims{0};
  if (shape.size() < 2 || k.size() != 1) {
    return Invalid("the input is ", ToString(shape), " and k is ", ToString(k),
                   "; they must be matrices and one number");
  }
  const Result rows = call.Positions({shape.end()[-2], 1}, DType::kInt64);
  const Result columns = call.Positions({shape.back()}, DType::kInt64);
  const Result diagonal =
      call.Map(kAdd, {rows, call.Scalar(static_cast<double>(k[0]), DType::kInt64)});
  const Result kept = call.Int("upper", 1) != 0 ? call.Map(kLessOrEqual, {diagonal, columns})
                                                : call.Map(kLessOrEqual, {columns, diagonal});
  const DType dtype = call.dtype(call.input());
  return call.Convert(call.Map(kWhere, {kept, call.input(), call.Scalar(0, dtype)}), dtype);
}

constexpr Operator kOperators[] = {
    {"Concat", Concat, "x*", "axis:int"},
    {"Gather", GatherSlices, "xx", "axis:int"},
    {"GatherElements", GatherElements, "xx", "axis:int"},
    {"GatherND", GatherNd, "xx", "batch_dims:int"},
    {"Pad", Pad, "x|kxk", "pads:ints value:float mode:constant|edge|reflect|wrap"},
    {"Slice", Slice, "x|kkkk", "starts:ints ends:ints axes:ints"},
    {"Split", Split, "x|k", "axis:int split:ints num_outputs:int", Operator::kAnyNumber},
    {"Trilu", Trilu, "x|k", "upper:int"},
};

}  // namespace

absl::StatusOr<Rows> AsRows(Call& call, int64_t batch_axes) {
  const Dims data = call.shape(call.input(0));
  const Dims tuples = call.shape(call.input(1));
  const int last = static_cast<int>(tuples.size()) - 1;
  if (batch_axes < 0 || batch_axes > last || batch_axes + tuples.back() > std::ssize(data) ||
      Part(data, 0, batch_axes) != Part(tuples, 0, batch_axes)) {
    return Invalid("the indices ", ToString(tuples), " do not fit the data ", ToString(data));
  }
  const int64_t end = batch_axes + tuples.back();
  Dims leading = Part(data, 0, batch_axes);
  leading.resize(tuples.size(), 1);
  Result row = call.Positions(leading, DType::kInt64);
  const Result indices = call.Convert(call.input(1), DType::kInt64);
  for (int64_t axis = batch_axes; axis < end; ++axis) {
    const Result size = call.Scalar(static_cast<double>(data[axis]), DType::kInt64);
    const Result index = call.Slice(indices, last, axis - batch_axes, 1);
    RETURN_IF_ERROR(call.guards().RequireIndices(index, data[axis]));
    row = call.Map(kMulAdd, {row, size, call.Map(kMod, {index, size})});
  }
  const Dims shape = Part(tuples, 0, last);
  Rows rows;
  ASSIGN_OR_RETURN(rows.indices, call.Reshape(call.Broadcast(row, Joined({shape, {1}})), shape));
  ASSIGN_OR_RETURN(
      rows.data,
      call.Reshape(call.input(), Joined({{Product(Part(data, 0, end))}, Part(data, end)})));
  return rows;
}

std::span<const Operator> IndexingOperators() { return kOperators; }

}  // namespace convlane::onnx
