// FP16 keeps 11 bits only from 2^-14 to 65504. A folded layer scale of 1e-6 leaves weights far
// below that, where they would round to zero.
#include <algorithm>
#include <bit>
#include <cmath>
#include <span>

#include "server/graph/passes/passes.h"
#include "server/graph/passes/rewriter.h"

namespace convlane::graph {
namespace {

constexpr float kLargestHalf = 65504;
// With its largest weight below this, much of a filter is subnormal.
constexpr float kFaint = 0x1p-11F;
constexpr int kScaledPeakExponent = 14;

float Peak(std::span<const float> values) {
  // Integers of this sign are ordered as floats are, and their maximum vectorises.
  int32_t peak = 0;
  for (const float value : values) peak = std::max(peak, std::bit_cast<int32_t>(value) & INT32_MAX);
  return std::bit_cast<float>(peak);
}

// In an FP16 result, a few faint filters are dead channels, which trained networks are full of.
// An FP32 result is read channel by channel, so there each counts.
int ExponentFor(const Tensor& weights, DType result) {
  const int64_t filters = weights.shape()[0];
  const int64_t terms = weights.type().elements() / filters;
  float peak = 0;
  int64_t faint = 0;
  int64_t live = 0;
  for (int64_t filter = 0; filter < filters; ++filter) {
    const float own = Peak(weights.values<float>().subspan(filter * terms, terms));
    if (!std::isfinite(own)) return 0;
    peak = std::max(peak, own);
    live += own > 0;
    faint += own > 0 && own < kFaint;
  }
  const bool underflows = result == DType::kFloat32 ? faint > 0 : 8 * faint > 7 * live;
  if (!underflows && peak <= kLargestHalf) return 0;
  return std::clamp(kScaledPeakExponent - std::ilogb(peak), -Conv::kMaxWeightExponent,
                    Conv::kMaxWeightExponent);
}

Maybe Scale(Rewriter& rewriter, Draft& draft) {
  const auto* given = draft.as<Conv>();
  if (!given || rewriter.type(draft.inputs[Conv::kX]).dtype() != DType::kFloat16) return {};
  Conv conv = *given;
  conv.weight_exponent =
      ExponentFor(*rewriter.constant(draft.inputs[Conv::kWeights]), draft.type.dtype());
  return rewriter.Apply(conv, {draft.inputs.begin(), draft.inputs.end()}, draft.type.dtype());
}

}  // namespace

absl::StatusOr<Graph> ScaleWeights(const Graph& graph) {
  return Rewriter::Run(graph, Scale, /*simplifies=*/false);
}

}  // namespace convlane::graph
