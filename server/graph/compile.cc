#include "server/graph/compile.h"

#include <optional>
#include <utility>

#include "absl/status/status_macros.h"
#include "server/graph/lower.h"
#include "server/graph/passes/passes.h"

namespace convlane::graph {
namespace {

// A request's graph is compiled on every call, and is mostly one operation between Transposes.
struct NodeCounts {
  explicit NodeCounts(const Graph& graph) {
    int others = 0;
    for (const Node& node : graph.nodes()) {
      const std::optional<Traits> traits = TraitsOfAction(node.action);
      products += traits && traits->range == ResultRange::kProduct;
      others += !As<Transpose>(node.action);
      worth_rewriting |= others > 1 || As<MatMul>(node.action);
    }
  }

  int products = 0;
  bool worth_rewriting = false;
};

bool HasHalves(const Graph& graph) {
  for (int i = 0; i < graph.value_count(); ++i) {
    if (graph.type(static_cast<Value>(i)).dtype() == DType::kFloat16) return true;
  }
  return false;
}

// What products should read, or nothing to leave the graph's types as they are.
std::optional<DType> StorageFor(const Graph& graph, const LayoutRules& rules, Precision precision) {
  if (rules.half_storage && precision == Precision::kFloat16) return DType::kFloat16;
  if (rules.half_storage && precision == Precision::kAsIs) return std::nullopt;
  return HasHalves(graph) ? std::optional(DType::kFloat32) : std::nullopt;
}

}  // namespace

absl::StatusOr<Graph> Simplified(const Graph& graph) {
  ASSIGN_OR_RETURN(Graph rewritten, RecogniseIdioms(graph));
  ASSIGN_OR_RETURN(rewritten, HoistShuffles(rewritten));
  ASSIGN_OR_RETURN(rewritten, SinkViews(rewritten));
  return Fuse(rewritten);
}

absl::StatusOr<Program> Compile(const Graph& graph, const LayoutRules& rules,
                                const CompileOptions& options) {
  std::optional<Graph> rewritten;
  const auto current = [&]() -> const Graph& { return rewritten ? *rewritten : graph; };
  const NodeCounts counts(graph);
  if (options.rewrites && counts.worth_rewriting) {
    ASSIGN_OR_RETURN(rewritten, Simplified(graph));
  }
  if (const std::optional<DType> storage = StorageFor(current(), rules, options.precision)) {
    ASSIGN_OR_RETURN(rewritten, AssignPrecision(current(), *storage));
  }
  if (options.quantization != nullptr && !options.quantization->inputs.empty()) {
    ASSIGN_OR_RETURN(rewritten, Quantize(current(), *options.quantization));
  }
  if (options.rewrites && options.integer_weight_bits > 0 && IsQuantized(current())) {
    ASSIGN_OR_RETURN(rewritten, UseEightBits(current(), options.integer_weight_bits));
  }
  if (rules.half_storage && counts.products > 0 && HasHalves(current())) {
    ASSIGN_OR_RETURN(rewritten, ScaleWeights(current()));
  }
  if (options.rewrites && rules.channel_slices && counts.products > 1) {
    ASSIGN_OR_RETURN(rewritten, MergeSiblings(current(), rules));
  }
  return Lower(current(), rules);
}

}  // namespace convlane::graph
