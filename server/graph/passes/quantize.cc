// Writes the roundings that a quantised file would have, for UseEightBits to find.
#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "server/graph/passes/passes.h"
#include "server/graph/passes/rewriter.h"

namespace convlane::graph {
namespace {

using enum Function;

// Layers with no more filters give coordinates or pixels, which need their digits and cost little.
constexpr int64_t kFewFilters = 4;

// Symmetric, with a scale for each filter.
Tensor RoundedWeights(const Tensor& weights, int bits) {
  Tensor rounded(weights.type());
  const int64_t size = weights.type().elements() / weights.shape()[0];
  const auto most = static_cast<float>((1 << (bits - 1)) - 1);
  for (int64_t first = 0; first < weights.type().elements(); first += size) {
    const std::span<const float> filter = weights.values<float>().subspan(first, size);
    float largest = 0;
    for (const float weight : filter) largest = std::max(largest, std::abs(weight));
    const float step = largest / most;
    std::ranges::transform(filter, &rounded.mutable_values<float>()[first], [&](float weight) {
      return std::isnormal(step) ? std::nearbyint(weight / step) * step : 0;
    });
  }
  return rounded;
}

Maybe RoundedValues(Rewriter& rewriter, Value x, const Grid& grid) {
  const auto map = [&](Function function, const std::vector<Maybe>& inputs) {
    return rewriter.Apply(Elementwise{function}, inputs, DType::kFloat32);
  };
  const Value scale = rewriter.Number(grid.scale);
  const Value zero = rewriter.Number(grid.zero);
  const Maybe codes =
      rewriter.Converted(map(kAdd, {map(kRound, {map(kDiv, {x, scale})}), zero}), DType::kUint8);
  return map(kMul, {map(kSub, {rewriter.Converted(codes, DType::kFloat32), zero}), scale});
}

}  // namespace

std::optional<std::string> LayerKey(const Graph& graph, const Node& node) {
  const auto* conv = As<Conv>(node.action);
  if (!conv || conv->windows.size() > 3 || graph.constant(node.inputs[Conv::kX])) return {};
  const TensorType& weights = graph.type(node.inputs[Conv::kWeights]);
  if (weights.dim(0) <= kFewFilters) return std::nullopt;
  return absl::StrCat(weights.dim(0), " ", weights.elements(), " ", node.name);
}

absl::StatusOr<Graph> Quantize(const Graph& graph, const Quantization& quantization) {
  absl::flat_hash_map<Value, Value> rounded;
  return Rewriter::Run(graph, [&](Rewriter& rewriter, Draft& draft) -> Maybe {
    const std::optional<std::string> key = LayerKey(graph, draft.source);
    const auto layer = key ? quantization.inputs.find(*key) : quantization.inputs.end();
    if (layer == quantization.inputs.end()) return std::nullopt;
    std::vector<Value>& inputs = draft.inputs;
    const Maybe x = RoundedValues(rewriter, inputs[Conv::kX], layer->second);
    if (!x) return std::nullopt;
    rounded.emplace(inputs[Conv::kX], *x);
    inputs[Conv::kX] = *x;
    inputs[Conv::kWeights] = rewriter.Constant(
        RoundedWeights(*rewriter.constant(inputs[Conv::kWeights]), quantization.weight_bits));
    // If a skip reads what a layer has already rounded, that value is never stored in floats.
    if (std::ssize(inputs) > Conv::kResidual) {
      const auto skip = rounded.find(inputs[Conv::kResidual]);
      if (skip != rounded.end()) inputs[Conv::kResidual] = skip->second;
    }
    return std::nullopt;
  });
}

}  // namespace convlane::graph
