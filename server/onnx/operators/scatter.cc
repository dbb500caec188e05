// Scatters. A plan writes each element once, so each becomes a gather: it finds, for every element
// of the result, the last update that is aimed at it, or else the data's own element.
#include <algorithm>
#include <bit>
#include <numeric>

#include "server/onnx/operator.h"
#include "server/onnx/operators/index_grid.h"

namespace convlane::onnx {
namespace {

using enum Function;

Dims WithSize(Dims shape, int axis, int64_t size) {
  shape[axis] = size;
  return shape;
}

// Scatters along one axis. Targets are INT32 and within it, and broadcast to the updates' shape.
class Scatterer {
 public:
  Scatterer(Call& call, int axis) : call_(call), axis_(axis) {}

  Result Scatter(Value data, Value targets, Value updates) {
    const std::string reduction = call_.String("reduction", "none");
    if (reduction != "none") {
      ASSIGN_OR_RETURN(const Sorted sorted, Sort(targets));
      targets = sorted.targets;
      const Result reduced =
          Reduced(reduction, At(data, targets), targets, At(updates, sorted.order));
      ASSIGN_OR_RETURN(updates, call_.Convert(reduced, call_.dtype(data)));
    }
    const int64_t size = call_.dim(data, axis_);
    return At(call_.Concat({data, updates}, axis_), call_.constant(targets)
                                                        ? KnownSources(targets, size)
                                                        : SearchedSources(targets, size));
  }

 private:
  struct Sorted {
    Value targets{};
    Value order{};
  };

  Result Whole(int64_t value) { return call_.Scalar(static_cast<double>(value), DType::kInt32); }

  // Indices past the end read the last element.
  Result At(const Result& values, const Result& indices) {
    ASSIGN_OR_RETURN(const Value x, values);
    RETURN_IF_ERROR(indices.status());
    const Dims shape = WithSize(call_.shape(x), axis_, call_.dim(*indices, axis_));
    return call_.Apply(Gather{axis_}, {x, call_.Broadcast(indices, shape)});
  }

  // Equal targets keep their order.
  absl::StatusOr<Sorted> Sort(Value targets) {
    const TopK sort = {.axis = axis_, .k = call_.dim(targets, axis_), .largest = false};
    ASSIGN_OR_RETURN(const std::vector<Value> outputs, call_.graph().ApplyAll(sort, {targets}));
    ASSIGN_OR_RETURN(const Value order, call_.Convert(outputs[1], DType::kInt32));
    return Sorted{outputs[0], order};
  }

  // For sorted targets: what each holds after its update, if it held `before` at first.
  Result Reduced(std::string_view reduction, const Result& before, Value targets,
                 const Result& updates) {
    RETURN_IF_ERROR(before.status());
    const bool is_mean = reduction == "mean";
    const DType dtype = call_.dtype(*before);
    const DType wide = IsFloat(dtype) ? DType::kFloat32 : is_mean ? DType::kInt64 : dtype;
    const Function function = reduction == "mul"   ? kMul
                              : reduction == "max" ? kMax
                              : reduction == "min" ? kMin
                                                   : kAdd;
    Result total =
        call_.Map(function, {call_.Convert(before, wide),
                             RunningTotals(function, targets, call_.Convert(updates, wide))});
    if (!is_mean) return total;
    const Result ones = call_.Filled(wide, call_.shape(targets), 1);
    const Result count = call_.Map(kAdd, {RunningTotals(kAdd, targets, ones), ones});
    // Integers round down.
    if (!IsFloat(dtype)) total = call_.Map(kSub, {total, call_.Map(kMod, {total, count})});
    return call_.Map(kDiv, {total, count});
  }

  // Each value, combined with those before it that have the same sorted target.
  Result RunningTotals(Function function, Value targets, Result totals) {
    const int64_t count = call_.dim(targets, axis_);
    for (int64_t by = 1; by < count; by *= 2) {
      const auto earlier = [&](const Result& x) { return call_.Slice(x, axis_, 0, count - by); };
      const auto later = [&](const Result& x) { return call_.Slice(x, axis_, by, count - by); };
      const Result joined =
          call_.Map(kWhere, {call_.Map(kEqual, {earlier(targets), later(targets)}),
                             call_.Map(function, {earlier(totals), later(totals)}), later(totals)});
      totals = call_.Concat({call_.Slice(totals, axis_, 0, by), joined}, axis_);
    }
    return totals;
  }

  // These two give, for each of `size` places, its element's index in the data and then the
  // updates.
  Result KnownSources(Value targets, int64_t size) {
    const Dims shape = call_.shape(targets);
    ASSIGN_OR_RETURN(const TensorType type,
                     TensorType::Make(DType::kInt32, WithSize(shape, axis_, size)));
    RETURN_IF_ERROR(
        call_.tables().Spend(TableBudget::kPlainEntry * (type.elements() + Product(shape))));
    Tensor table(type);
    const std::span<int32_t> sources = table.mutable_values<int32_t>();
    const std::span<const int32_t> aims = call_.constant(targets)->values<int32_t>();
    const int64_t inner = Product(Part(shape, axis_ + 1));
    for (int64_t i = 0; i < std::ssize(sources); ++i)
      sources[i] = static_cast<int32_t>(i / inner % size);
    for (int64_t i = 0; i < std::ssize(aims); ++i) {
      const int64_t line = i / inner / shape[axis_];
      sources[(line * size + aims[i]) * inner + i % inner] =
          static_cast<int32_t>(size + i / inner % shape[axis_]);
    }
    return call_.Constant(std::move(table));
  }

  // Every place makes a binary search for the last sorted target that is not beyond it.
  Result SearchedSources(Value targets, int64_t size) {
    ASSIGN_OR_RETURN(const Sorted sorted, Sort(targets));
    const Dims ones(call_.rank(targets), 1);
    const Result places = call_.Positions(WithSize(ones, axis_, size));
    Result found = call_.Filled(DType::kInt32, ones, 0);
    const auto last = static_cast<uint32_t>(call_.dim(targets, axis_) - 1);
    for (uint32_t step = std::bit_floor(last); step > 0; step /= 2) {
      const Result further = call_.Map(kAdd, {found, Whole(step)});
      found = call_.Map(
          kWhere, {call_.Map(kLessOrEqual, {At(sorted.targets, further), places}), further, found});
    }
    return call_.Map(kWhere, {call_.Map(kEqual, {At(sorted.targets, found), places}),
                              call_.Map(kAdd, {At(sorted.order, found), Whole(size)}), places});
  }

  Call& call_;
  int axis_;
};

// On the other axes, the targets may cover only the start of the data.
Result ScatterInCorner(Call& call, int axis, Value data, Value targets) {
  for (int other = 0; other < call.rank(data); ++other) {
    const int64_t covered = call.dim(targets, other);
    if (other == axis || covered == call.dim(data, other)) continue;
    ASSIGN_OR_RETURN(const Value corner, call.Slice(data, other, 0, covered));
    return call.Concat({ScatterInCorner(call, axis, corner, targets),
                        call.Slice(data, other, covered, call.dim(data, other) - covered)},
                       other);
  }
  return Scatterer(call, axis).Scatter(data, targets, call.input(2));
}

Result ScatterElements(Call& call) {
  ASSIGN_OR_RETURN(const int axis, call.Axis(0));
  const Value data = call.input();
  const Dims shape = call.shape(call.input(1));
  if (std::ssize(shape) != call.rank(data) || shape != call.shape(call.input(2))) {
    return Invalid("the indices ", ToString(shape), " do not fit the data ",
                   ToString(call.shape(data)), " and the updates ",
                   ToString(call.shape(call.input(2))));
  }
  const int64_t size = call.dim(data, axis);
  RETURN_IF_ERROR(call.guards().RequireIndices(call.input(1), size));
  if (Product(shape) == 0 || call.elements(data) == 0) return data;
  ASSIGN_OR_RETURN(const Value targets,
                   call.Map(kMod, {call.Convert(call.input(1), DType::kInt32),
                                   call.Scalar(static_cast<double>(size), DType::kInt32)}));
  return ScatterInCorner(call, axis, data, targets);
}

// data[grid] = updates, from `axis` on. No table is longer than an axis.
Result Assign(Call& call, const Result& into, const IndexGrid& grid, int axis,
              const Result& updates) {
  if (axis == std::ssize(grid)) return updates;
  ASSIGN_OR_RETURN(const Value data, into);
  const int64_t size = call.dim(data, axis);
  const int64_t count = std::ssize(grid[axis]);
  RETURN_IF_ERROR(call.tables().Spend(static_cast<double>(size + count)));
  RETURN_IF_ERROR(
      call.guards().RequireIndices(call.Constant(Tensor::Ints({count}, grid[axis])), size));
  Dims targets = grid[axis];
  for (int64_t& target : targets) target += target < 0 ? size : 0;
  const Result changed = Assign(call, call.Take(data, axis, targets), grid, axis + 1, updates);
  const int64_t end = targets.front() + count;
  if (targets == Iota(targets.front(), end)) {
    return call.Concat({call.Slice(data, axis, 0, targets.front()), changed,
                        call.Slice(data, axis, end, size - end)},
                       axis);
  }
  Dims sources = Iota(0, size);
  for (int64_t i = 0; i < count; ++i) sources[targets[i]] = size + i;
  return call.Take(call.Concat({data, changed}, axis), axis, sources);
}

Result ScatterNd(Call& call) {
  const Dims data = call.shape(call.input());
  const Dims tuples = call.shape(call.input(1));
  const Dims counts = Part(tuples, 0, std::ssize(tuples) - 1);
  if (tuples.empty() || tuples.back() > std::ssize(data) ||
      call.shape(call.input(2)) != Joined({counts, Part(data, tuples.back())})) {
    return Invalid("the indices ", ToString(tuples), " do not fit the data ", ToString(data),
                   " and the updates ", ToString(call.shape(call.input(2))));
  }
  if (call.elements(call.input(2)) == 0) return call.input();
  const Dims row = Part(data, tuples.back());
  if (call.String("reduction", "none") == "none") {
    ASSIGN_OR_RETURN(const std::optional<IndexGrid> grid, FindIndexGrid(call, call.input(1)));
    if (grid) {
      Dims shape;
      for (const Dims& indices : *grid) shape.push_back(std::ssize(indices));
      return Assign(call, call.input(), *grid, 0,
                    call.Reshape(call.input(2), Joined({shape, row})));
    }
  }
  ASSIGN_OR_RETURN(const Rows rows, AsRows(call, 0));
  const Dims column = Joined({{Product(counts)}, Dims(row.size(), 1)});
  ASSIGN_OR_RETURN(const Value targets,
                   call.Reshape(call.Convert(rows.indices, DType::kInt32), column));
  ASSIGN_OR_RETURN(const Value updates, call.Reshape(call.input(2), Joined({{column[0]}, row})));
  return call.Reshape(Scatterer(call, 0).Scatter(rows.data, targets, updates), data);
}

constexpr Operator kOperators[] = {
    {"Scatter", ScatterElements, "xxx", "axis:int"},
    {"ScatterElements", ScatterElements, "xxx", "axis:int reduction:none|add|mul|max|min|mean"},
    {"ScatterND", ScatterNd, "xxx", "reduction:none|add|mul|max|min|mean"},
};

}  // namespace

std::span<const Operator> ScatterOperators() { return kOperators; }

}  // namespace convlane::onnx
