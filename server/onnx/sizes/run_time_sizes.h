// Lowers the nodes that follow NonZero or NonMaxSuppression, whose results have a CountedAxis. Each
// runs on whole stored tensors, and the count is carried beside them. What cannot be proved of the
// counts when planning is checked at run time, and what has no rule is refused.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <tuple>
#include <utility>

#include "absl/status/statusor.h"
#include "server/onnx/builder.h"
#include "server/onnx/checks/guards.h"
#include "server/onnx/operand.h"
#include "server/onnx/operator.h"

namespace convlane::onnx {

class RunTimeSizes {
 public:
  RunTimeSizes(graph::Graph& graph, TableBudget& tables, Guards& guards)
      : builder_(graph, &tables), guards_(guards) {}

  // For an input that must be known when planning: a constant in place of what follows from Shape
  // and does not change with the counts, such as the size of another axis.
  Operand Settled(const Operand& x);
  // For any node. `call` has the values of `inputs`, and `lower` knows nothing of counts.
  absl::StatusOr<Operands> Lower(const Node& node, const Call& call, const Operands& inputs,
                                 LowerAsIs lower);
  // Fails the runs in which a limit has cut the axis short.
  void RequireWhole(const CountedAxis& counted);

 private:
  struct Task {
    const Node& node;
    const Call& call;
    Operands inputs;
    LowerAsIs lower;
  };
  using Lowered = absl::StatusOr<Operands>;

  Lowered LowerOnSizes(const Task& task);
  Lowered LowerShape(const Task& task);
  Lowered LowerSelection(Task task);
  Lowered LowerElementwise(Task task);
  Lowered LowerAlongAxes(const Task& task);
  Lowered LowerAxisMove(const Task& task);
  Lowered LowerReshape(Task task);
  Lowered LowerFlatten(const Task& task);
  Lowered LowerExpand(Task task);
  Lowered LowerGather(Task task);

  // In along_counted_axis.cc.
  Lowered LowerSlice(const Task& task);
  Lowered LowerPad(Task task);
  Lowered LowerConcat(const Task& task);
  Lowered LowerReduction(Task task);
  Lowered LowerTopK(Task task);
  Lowered LowerConstantOfShape(Task task);
  Lowered LowerIf(const Task& task);
  absl::StatusOr<CountedAxis> CountedBy(const Operand& sizes);  // The entry that varies.

  // Lowers the task, and gives all its results that axis.
  Lowered Carrying(const Task& task, const CountedAxis& counted);
  absl::StatusOr<CountedAxis> Reshaped(const Operand& x, Value result, int64_t axis);
  absl::StatusOr<CountedAxis> Common(const CountedAxis& a, const CountedAxis& b);
  Result Exists(const Operand& x);  // BOOL that broadcasts to x: whether it is below the count.
  absl::Status Fill(Operand& x, const Result& filler);  // Beyond its count.
  Result CheckedIndices(const Operand& indices, const Operand& data, int axis);
  // `list` must equal its value at the full counts, but for holding `entry` at `index`.
  absl::Status RequireList(const Operand& list, std::optional<int64_t> index, const Result& entry);
  void RequireEqual(Value a, Value b);
  Result Whole(int64_t number) { return builder_.Constant(Tensor::Ints({}, {&number, 1})); }

  Builder builder_;
  Guards& guards_;
  // Many nodes share a count, and many gathers their indices.
  std::set<Value> required_whole_;
  std::map<std::pair<Value, int64_t>, Value> exists_;
  std::map<std::tuple<Value, std::optional<Value>, std::optional<Value>, int64_t>, Value> indices_;
};

}  // namespace convlane::onnx
