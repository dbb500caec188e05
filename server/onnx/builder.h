// Adds nodes to a graph by ONNX's rules for empty tensors and types.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/ops/op.h"
#include "server/graph/graph.h"

namespace convlane::onnx {

using graph::Value;
using Result = absl::StatusOr<Value>;

// Counts the entries of the tables that a model's operators work out, before each is allocated.
class TableBudget {
 public:
  // A float in a matrix, or an index that is only copied, costs less than one that is worked out.
  static constexpr double kPlainEntry = 1.0 / 16;

  static absl::Status Check(double entries);  // For sizes that have yet to become integers.
  absl::Status Spend(double entries) { return Check(spent_ += entries); }

 private:
  double spent_ = 0;
};

Dims Iota(int64_t begin, int64_t end);
Dims Part(const Dims& dims, int64_t begin, int64_t end = INT64_MAX);
Dims Joined(std::initializer_list<Dims> parts);
absl::StatusOr<Dims> CommonShape(const Dims& a, const Dims& b);  // By NumPy's broadcasting.

// Calls nest: given an error, each returns it. An empty tensor is always a constant.
class Builder {
 public:
  // Take and Positions need `tables`.
  explicit Builder(graph::Graph& graph, TableBudget* tables = nullptr)
      : graph_(graph), tables_(tables) {}

  graph::Graph& graph() { return graph_; }
  TableBudget& tables() { return *tables_; }
  Dims shape(Value x) const { return graph_.type(x).shape(); }
  int64_t dim(Value x, int axis) const { return graph_.type(x).dim(axis); }
  int rank(Value x) const { return graph_.type(x).rank(); }
  DType dtype(Value x) const { return graph_.type(x).dtype(); }
  int64_t elements(Value x) const { return graph_.type(x).elements(); }
  const Tensor* constant(Value x) const { return graph_.constant(x); }

  Value Constant(Tensor tensor) { return graph_.AddDerived(std::move(tensor)); }
  // A scalar to combine with values of type `like`. It is FP32 beside FP16 too.
  Result Scalar(double value, DType like = DType::kFloat32);
  Result Filled(DType dtype, const Dims& shape, double value);
  Result Indices(std::span<const int64_t> indices);                  // INT32, of one axis.
  Result Positions(const Dims& shape, DType dtype = DType::kInt32);  // 0, 1, 2 and so on.

  // A float result has the type of the inputs that are not constants.
  Result Apply(const Op& op, const std::vector<Result>& inputs);
  Result Map(Function function, const std::vector<Result>& inputs);
  Result Activate(const Result& x, const Activation& activation);
  // `axes` rise, and stay at size 1.
  Result Reduce(const Result& x, Reduction reduction, const Dims& axes);
  Result Convert(const Result& x, DType to);  // Integers saturate.

  Result Reshape(const Result& x, const Dims& to);
  Result Broadcast(const Result& x, const Dims& to);
  Result Transpose(const Result& x, const Dims& order);
  Result Slice(const Result& x, int axis, int64_t start, int64_t count, int64_t step = 1);
  Result Concat(const std::vector<Result>& parts, int axis);
  // `data` with `axis` replaced by the axes of `indices`, as NumPy's take. The caller has required
  // them to be in range.
  Result Take(const Result& data, int axis, const Result& indices);
  // The same for known indices, each within the axis. A few even runs of them become slices.
  Result Take(const Result& x, int axis, std::span<const int64_t> indices);

 private:
  Result Empty(DType dtype, const Dims& shape);
  Result GatherAlong(Value x, int axis, const Result& flat_indices);

  graph::Graph& graph_;
  TableBudget* tables_;
};

}  // namespace convlane::onnx
