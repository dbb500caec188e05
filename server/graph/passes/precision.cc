#include <algorithm>
#include <utility>

#include "server/graph/passes/passes.h"
#include "server/graph/passes/rewriter.h"
#include "server/graph/uses.h"

namespace convlane::graph {
namespace {

constexpr int64_t kBoxSides = 4;
constexpr int kMaxViews = 8;  // To look through; with no limit, long chains would be quadratic.

// What lies downstream of a value. A product is what has ResultRange::kProduct.
struct Future {
  bool reaches_product = false;
  bool feeds_product = false;    // With no change of type on the way.
  bool needs_fp32 = false;       // It feeds a statistic, a Round, or an input read as FP32.
  bool feeds_operation = false;  // If not, it only goes to output ports.
};

// A concatenation keeps its inputs' values, and views are not asked.
ResultRange RangeOf(const Action& action) {
  const std::optional<Traits> traits = TraitsOfAction(action);
  return traits ? traits->range : ResultRange::kNearInputs;
}

InputRole RoleOf(const Node& node, int input) {
  const std::optional<Traits> traits = TraitsOfAction(node.action);
  return traits ? traits->inputs[input].role : InputRole::kValues;
}

bool IsSquare(const Node& node) {
  const auto* op = As<Elementwise>(node.action);
  return op && (op->function == Function::kMul || op->function == Function::kMulAdd) &&
         node.inputs[0] == node.inputs[1];
}

// Quantisation rounds: FP16 has few digits after the point there, and cannot hold integer sums.
bool Rounds(const Node& node) {
  const auto* op = As<Elementwise>(node.action);
  return op && op->function == Function::kRound;
}

bool StaysInRange(const Node& node) {
  return RangeOf(node.action) == ResultRange::kNearInputs && !IsSquare(node);
}

bool KeepsType(const Action& action) { return RangeOf(action) == ResultRange::kSameType; }

class Assigner {
 public:
  Assigner(const Graph& graph, DType dtype) : graph_(graph), dtype_(dtype), futures_(graph) {
    const Uses uses(graph);
    for (auto node = uses.live_nodes.rbegin(); node != uses.live_nodes.rend(); ++node) {
      PassFutureUp(**node);
    }
  }

  Maybe operator()(Rewriter& rewriter, Draft& draft) {
    const Node& node = draft.source;
    const Future& future = futures_[node.outputs[0]];
    const auto convert = [&](int index, DType dtype) {
      Value& input = draft.inputs[index];
      if (!IsFloat(rewriter.type(input).dtype())) return;
      auto [entry, is_new] = conversions_.try_emplace(std::pair(input, dtype));
      if (is_new) entry->second = *rewriter.Converted(input, dtype);
      input = entry->second;
    };
    const auto first_dtype = [&] { return rewriter.type(draft.inputs[0]).dtype(); };

    if (draft.as<Reshape>() && future.feeds_product) convert(0, dtype_);  // In case it copies.
    if (!draft.as<Op>() && !draft.as<Concat>()) return std::nullopt;
    if (IsFloatConversion(node) && future.feeds_operation) return draft.inputs[0];
    if (KeepsType(node.action)) {
      if (IsStatistic(node) || (dtype_ == DType::kFloat32 && future.feeds_operation)) {
        convert(0, DType::kFloat32);
      }
      if (IsFloat(draft.type.dtype())) draft.type = draft.type.WithDType(first_dtype());
      return std::nullopt;
    }

    if (IsFloat(draft.type.dtype())) draft.type = draft.type.WithDType(StoredAs(rewriter, draft));
    for (int i = 0; i < std::ssize(draft.inputs); ++i) {
      const InputRole role = RoleOf(node, i);
      if (draft.as<Concat>()) {
        convert(i, draft.type.dtype());
      } else if (role == InputRole::kPixels || role == InputRole::kMatrix) {
        convert(i, IsProduct(node) ? dtype_ : DType::kFloat32);
      } else if (role == InputRole::kExact || rewriter.constant(draft.inputs[i])) {
        convert(i, DType::kFloat32);
      }
    }
    return std::nullopt;
  }

 private:
  bool IsFloatConversion(const Node& node) const {
    return As<Copy>(node.action) && IsFloat(graph_.type(node.inputs[0]).dtype()) &&
           IsFloat(graph_.type(node.outputs[0]).dtype());
  }

  // Two kinds of convolution only decode boxes: a last one that mixes a few coordinates, and one
  // that takes the expected value of a softmax.
  bool IsProduct(const Node& node) const {
    if (!As<Conv>(node.action)) return RangeOf(node.action) == ResultRange::kProduct;
    const TensorType& weights = graph_.type(node.inputs[Conv::kWeights]);
    if (weights.dim(1) <= kBoxSides && weights.elements() <= kBoxSides * kBoxSides) {
      return futures_[node.outputs[0]].reaches_product;
    }
    if (weights.dim(0) > 1) return true;
    const Node* source = graph_.producer(node.inputs[0]);
    for (int views = 0; source && views < kMaxViews; ++views) {
      if (!As<Reshape>(source->action) && !As<Transpose>(source->action)) break;
      source = graph_.producer(source->inputs[0]);
    }
    return !source || !As<Softmax>(source->action);
  }

  // Reductions sum in FP32 but store their input's type. A mean that goes straight into a product
  // would be rounded anyway, and picking an element is exact.
  bool IsStatistic(const Node& node) const {
    const auto* reduce = As<Reduce>(node.action);
    if (!reduce) return false;
    if (reduce->reduction == Reduction::kMean) return !futures_[node.outputs[0]].feeds_product;
    return reduce->reduction == Reduction::kSum || reduce->reduction == Reduction::kProduct;
  }

  void PassFutureUp(const Node& node) {
    const Future& result = futures_[node.outputs[0]];
    const bool is_op = As<Op>(node.action);
    const bool is_product = IsProduct(node);
    const bool is_statistic = IsStatistic(node);
    const bool passes_type =
        !is_op || IsFloatConversion(node) || (KeepsType(node.action) && !is_statistic);
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      Future& future = futures_[node.inputs[i]];
      const bool is_exact = RoleOf(node, i) == InputRole::kExact;
      future.reaches_product |= is_product || result.reaches_product;
      future.feeds_product |= (is_product && !is_exact) || (passes_type && result.feeds_product);
      future.needs_fp32 |=
          is_statistic || is_exact || Rounds(node) || (passes_type && result.needs_fp32);
      future.feeds_operation |= is_op || result.feeds_operation;
    }
  }

  DType StoredAs(const Rewriter& rewriter, const Draft& draft) const {
    const Future& future = futures_[draft.source.outputs[0]];
    if (!future.feeds_operation) return draft.type.dtype();
    if (future.feeds_product) return dtype_;
    if (!future.reaches_product || future.needs_fp32) return DType::kFloat32;
    if (IsProduct(draft.source)) return dtype_;
    const bool reads_dtype = std::ranges::all_of(draft.inputs, [&](Value input) {
      return rewriter.constant(input) || rewriter.type(input).dtype() == dtype_;
    });
    return reads_dtype && StaysInRange(draft.source) ? dtype_ : DType::kFloat32;
  }

  const Graph& graph_;
  const DType dtype_;
  ByValue<Future> futures_;
  absl::flat_hash_map<std::pair<Value, DType>, Value> conversions_;
};

}  // namespace

absl::StatusOr<Graph> AssignPrecision(const Graph& graph, DType dtype) {
  Assigner assigner(graph, dtype);
  return Rewriter::Run(
      graph, [&](Rewriter& rewriter, Draft& draft) { return assigner(rewriter, draft); },
      /*simplifies=*/false);
}

}  // namespace convlane::graph
