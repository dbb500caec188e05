#include <algorithm>
#include <array>
#include <utility>

#include "server/graph/layout.h"
#include "server/graph/passes.h"
#include "server/graph/rewriter.h"
#include "server/graph/uses.h"

namespace convlane::graph {
namespace {

constexpr int64_t kBoxSides = 4;
constexpr int kMaxViews = 8;  // To look through; with no limit, long chains would be quadratic.

// What lies downstream of a value. A product is a convolution or a matrix product.
struct Future {
  bool reaches_product = false;
  bool feeds_product = false;  // With no change of type on the way.
  bool feeds_statistic = false;
  bool feeds_operation = false;  // If not, it only goes to output ports.
};

// Whether the result stays near the range of the inputs, as a square or an exponential does not.
bool StaysInRange(const Node& node) {
  using enum Function;
  const auto* op = As<Elementwise>(node.action);
  if (!op) return As<Interpolate>(node.action) || As<Concat>(node.action);
  if (op->function == kMul || op->function == kMulAdd) return node.inputs[0] != node.inputs[1];
  constexpr std::array kTame = {kIdentity, kAbs, kNeg, kErf, kSoftplus, kMish,
                                kAdd,      kSub, kMax, kMin, kPrelu,    kElu};
  return std::ranges::count(kTame, op->function) > 0;
}

// The operation's result has the type of its first input.
bool KeepsType(const Action& action) {
  return As<Pool>(action) || As<Gather>(action) || As<Reduce>(action) || As<TopK>(action);
}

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
      if (draft.as<Concat>()) {
        convert(i, draft.type.dtype());
      } else if (ReadsPixels(node, i) || draft.as<MatMul>()) {
        convert(i, IsProduct(node) ? dtype_ : DType::kFloat32);
      } else if (rewriter.constant(draft.inputs[i])) {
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
    if (!As<Conv>(node.action)) return As<MatMul>(node.action);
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
    for (const Value input : node.inputs) {
      Future& future = futures_[input];
      future.reaches_product |= is_product || result.reaches_product;
      future.feeds_product |= is_product || (passes_type && result.feeds_product);
      future.feeds_statistic |= is_statistic || (passes_type && result.feeds_statistic);
      future.feeds_operation |= is_op || result.feeds_operation;
    }
  }

  DType StoredAs(const Rewriter& rewriter, const Draft& draft) const {
    const Future& future = futures_[draft.source.outputs[0]];
    if (!future.feeds_operation) return draft.type.dtype();
    if (future.feeds_product) return dtype_;
    if (!future.reaches_product || future.feeds_statistic) return DType::kFloat32;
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
