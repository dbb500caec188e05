#include "server/onnx/builder.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>

#include "absl/status/status_macros.h"
#include "kernels/ops/formulas.h"
#include "server/onnx/limits.h"
#include "server/onnx/source.h"

namespace convlane::onnx {
namespace {

bool Compares(Function function) {
  return function >= Function::kEqual && function <= Function::kLessOrEqual;
}

// Evenly spaced indices.
struct Run {
  int64_t start = 0;
  int64_t count = 1;
  int64_t step = 1;
};

// Empty if there are more than the three that padding makes.
std::vector<Run> FewRuns(std::span<const int64_t> indices) {
  std::vector<Run> runs;
  for (const int64_t index : indices) {
    if (!runs.empty()) {
      Run& run = runs.back();
      if (run.count == 1) run.step = index - run.start;
      if (index == run.start + run.count * run.step) {
        ++run.count;
        continue;
      }
    }
    if (runs.size() == 3) return {};
    runs.push_back({.start = index});
  }
  return runs;
}

}  // namespace

absl::Status TableBudget::Check(double entries) {
  if (entries <= kMaxTableEntries) return absl::OkStatus();
  return Invalid("the model needs tables of ", entries, " entries; the limit is ",
                 kMaxTableEntries);
}

Dims Iota(int64_t begin, int64_t end) {
  Dims values(std::max<int64_t>(end - begin, 0));
  std::iota(values.begin(), values.end(), begin);
  return values;
}

Dims Part(const Dims& dims, int64_t begin, int64_t end) {
  end = std::clamp<int64_t>(end, 0, std::ssize(dims));
  return {dims.begin() + std::clamp<int64_t>(begin, 0, end), dims.begin() + end};
}

Dims Joined(std::initializer_list<Dims> parts) {
  Dims joined;
  for (const Dims& part : parts) joined.insert(joined.end(), part.begin(), part.end());
  return joined;
}

absl::StatusOr<Dims> CommonShape(const Dims& a, const Dims& b) {
  if (a.size() < b.size()) return CommonShape(b, a);
  Dims shape = a;
  for (size_t axis = 0; axis < b.size(); ++axis) {
    int64_t& size = shape[a.size() - b.size() + axis];
    if (size == 1) size = b[axis];
    if (b[axis] != size && b[axis] != 1) {
      return Invalid("the shapes ", ToString(a), " and ", ToString(b), " do not broadcast");
    }
  }
  return shape;
}

Result Builder::Empty(DType dtype, const Dims& shape) {
  ASSIGN_OR_RETURN(const TensorType type, TensorType::Make(dtype, shape));
  if (type.elements() > 0) return Invalid("an empty tensor cannot fill ", ToString(shape));
  return Constant(Tensor(type));
}

Result Builder::Scalar(double value, DType like) {
  if (IsFloat(like) || !std::isfinite(value)) {
    const auto narrow = static_cast<float>(value);
    const Value scalar = Constant(Tensor::Floats({}, {&narrow, 1}));
    return IsFloat(like) ? scalar : Convert(scalar, like);
  }
  const auto whole = static_cast<int64_t>(std::clamp(value, -0x1p62, 0x1p62));
  return Convert(Constant(Tensor::Ints({}, {&whole, 1})), like);
}

Result Builder::Filled(DType dtype, const Dims& shape, double value) {
  return Broadcast(Convert(Scalar(value, dtype), dtype), shape);
}

Result Builder::Indices(std::span<const int64_t> indices) {
  ASSIGN_OR_RETURN(const TensorType type, TensorType::Make(DType::kInt32, {std::ssize(indices)}));
  Tensor tensor(type);
  std::ranges::copy(indices, tensor.mutable_values<int32_t>().begin());
  return Constant(std::move(tensor));
}

Result Builder::Positions(const Dims& shape, DType dtype) {
  ASSIGN_OR_RETURN(const TensorType type, TensorType::Make(DType::kInt32, shape));
  RETURN_IF_ERROR(tables_->Spend(TableBudget::kPlainEntry * type.elements()));
  Tensor tensor(type);
  const std::span<int32_t> values = tensor.mutable_values<int32_t>();
  std::iota(values.begin(), values.end(), 0);
  return Convert(Constant(std::move(tensor)), dtype);
}

Result Builder::Apply(const Op& op, const std::vector<Result>& inputs) {
  std::vector<Value> values;
  std::optional<DType> result;
  for (const Result& input : inputs) {
    ASSIGN_OR_RETURN(const Value x, input);
    values.push_back(x);
    if (IsFloat(dtype(x)) && constant(x) == nullptr && result != DType::kFloat32) result = dtype(x);
  }
  const auto* elementwise = std::get_if<Elementwise>(&op);
  if (elementwise != nullptr && Compares(elementwise->function)) result.reset();
  return graph_.Apply(op, std::move(values), result);
}

Result Builder::Map(Function function, const std::vector<Result>& inputs) {
  Dims common;
  for (const Result& input : inputs) {
    RETURN_IF_ERROR(input.status());
    ASSIGN_OR_RETURN(common, CommonShape(common, shape(*input)));
  }
  if (std::ranges::count(common, 0) == 0) return Apply(Elementwise{.function = function}, inputs);
  return Empty(Compares(function) ? DType::kBool : dtype(*inputs.back()), common);
}

Result Builder::Activate(const Result& x, const Activation& activation) {
  if (!x.ok() || elements(*x) == 0) return x;
  return Apply(Elementwise{.activation = activation}, {x});
}

Result Builder::Reduce(const Result& x, Reduction reduction, const Dims& axes) {
  if (!x.ok() || axes.empty()) return x;
  if (elements(*x) > 0) return graph_.Apply(convlane::Reduce{reduction, axes}, {*x});
  Dims reduced = shape(*x);
  for (const int64_t axis : axes) reduced[axis] = 1;
  if (reduction == Reduction::kArgMax || reduction == Reduction::kArgMin) {
    return Empty(DType::kInt64, reduced);
  }
  const bool is_bool = dtype(*x) == DType::kBool;  // Minus infinity would convert to true.
  const auto identity = IdentityOf<float>(reduction);
  return Filled(dtype(*x), reduced, is_bool ? identity > 0 : identity);
}

Result Builder::Convert(const Result& x, DType to) {
  if (!x.ok()) return x;
  return elements(*x) == 0 ? Empty(to, shape(*x)) : graph_.Converted(*x, to);
}

Result Builder::Reshape(const Result& x, const Dims& to) {
  if (!x.ok() || shape(*x) == to) return x;
  return elements(*x) == 0 ? Empty(dtype(*x), to) : graph_.Reshaped(*x, to);
}

Result Builder::Broadcast(const Result& x, const Dims& to) {
  if (!x.ok() || shape(*x) == to) return x;
  const bool empty = elements(*x) == 0 || std::ranges::count(to, 0) > 0;
  return empty ? Empty(dtype(*x), to) : graph_.BroadcastTo(*x, to);
}

Result Builder::Transpose(const Result& x, const Dims& order) {
  if (!x.ok()) return x;
  const Dims axes = Iota(0, rank(*x));
  if (order == axes) return x;
  if (!std::ranges::is_permutation(order, axes)) {
    return Invalid("the order ", ToString(order), " does not fit the shape ", ToString(shape(*x)));
  }
  if (elements(*x) > 0) return graph_.Transposed(*x, order);
  Dims to;
  for (const int64_t axis : order) to.push_back(dim(*x, static_cast<int>(axis)));
  return Empty(dtype(*x), to);
}

Result Builder::Slice(const Result& x, int axis, int64_t start, int64_t count, int64_t step) {
  if (!x.ok() || (start == 0 && count == dim(*x, axis) && step == 1)) return x;
  if (count > 0 && elements(*x) > 0) {
    return graph_.Sliced(*x, axis, start, count, count == 1 ? 1 : step);
  }
  Dims to = shape(*x);
  to[axis] = count;
  return Empty(dtype(*x), to);
}

Result Builder::Concat(const std::vector<Result>& parts, int axis) {
  std::vector<Value> values;
  std::optional<DType> floats;  // As in Apply.
  int64_t size = 0;
  for (const Result& part : parts) {
    ASSIGN_OR_RETURN(const Value x, part);
    if (axis < rank(x)) size += dim(x, axis);
    if (elements(x) > 0) values.push_back(x);
    if (IsFloat(dtype(x)) && constant(x) == nullptr && floats != DType::kFloat32) floats = dtype(x);
  }
  if (values.empty()) {
    Dims to = shape(*parts.front());
    if (axis < std::ssize(to)) to[axis] = size;
    return Empty(dtype(*parts.front()), to);
  }
  for (Value& x : values) {
    if (!IsFloat(dtype(x))) continue;
    if (!floats) floats = dtype(x);
    ASSIGN_OR_RETURN(x, Convert(x, *floats));
  }
  if (values.size() == 1) return values.front();
  return graph_.Concatenated(std::move(values), axis);
}

Result Builder::GatherAlong(Value x, int axis, const Result& flat_indices) {
  ASSIGN_OR_RETURN(const Value indices, flat_indices);
  Dims line(rank(x), 1);
  Dims to = shape(x);
  line[axis] = to[axis] = elements(indices);
  if (elements(x) == 0 || elements(indices) == 0) return Empty(dtype(x), to);
  return Apply(Gather{.axis = axis}, {x, Broadcast(Reshape(indices, line), to)});
}

Result Builder::Take(const Result& data, int axis, const Result& indices) {
  ASSIGN_OR_RETURN(const Value x, data);
  RETURN_IF_ERROR(indices.status());
  const Dims to = Joined({Part(shape(x), 0, axis), shape(*indices), Part(shape(x), axis + 1)});
  if (constant(*indices) == nullptr) return Reshape(GatherAlong(x, axis, indices), to);
  RETURN_IF_ERROR(tables_->Spend(TableBudget::kPlainEntry * elements(*indices)));
  std::vector<int64_t> known = constant(*indices)->ToInts();
  const int64_t size = dim(x, axis);
  for (int64_t& index : known) {
    if (index < 0) index += size;
  }
  return Reshape(Take(x, axis, std::span<const int64_t>(known)), to);
}

Result Builder::Take(const Result& x, int axis, std::span<const int64_t> indices) {
  if (!x.ok()) return x;
  if (indices.empty()) return Slice(x, axis, 0, 0);
  std::vector<Result> parts;
  for (const Run& run : FewRuns(indices)) {
    Dims to = shape(*x);
    to[axis] = run.count;
    parts.push_back(
        Broadcast(Slice(x, axis, run.start, run.step == 0 ? 1 : run.count, run.step), to));
  }
  return parts.empty() ? GatherAlong(*x, axis, Indices(indices)) : Concat(parts, axis);
}

}  // namespace convlane::onnx
