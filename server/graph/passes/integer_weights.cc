#include "server/graph/passes/integer_weights.h"

#include <algorithm>
#include <cmath>
#include <span>

namespace convlane::graph {
namespace {

constexpr float kSlack = 1e-4F;  // In steps: a dozen roundings of the largest weight.

// The largest weight is some number of steps, and a wrong guess fails after a few weights.
std::optional<float> FindStep(std::span<const float> filter, int bits, std::span<float> whole) {
  float largest = 0;
  for (const float weight : filter) largest = std::max(largest, std::abs(weight));
  const int limit = 1 << (bits - 1);
  // ONNX Runtime's reduced range includes +64, and two such products still fit 16 bits.
  const auto most = static_cast<float>(std::min(limit, INT8_MAX));
  for (int count = 1; count <= limit; ++count) {
    const float step = largest > 0 ? largest / static_cast<float>(count) : 1;
    size_t done = 0;
    for (; done < filter.size(); ++done) {
      const float steps = filter[done] / step;
      whole[done] = std::nearbyint(steps);
      const bool fits = std::abs(steps - whole[done]) <= kSlack && whole[done] <= most;
      if (!fits) break;
    }
    if (done == filter.size()) return step;
  }
  return std::nullopt;
}

}  // namespace

std::optional<IntegerWeights> AsIntegers(const Tensor& weights, int bits) {
  IntegerWeights integers{Tensor(weights.type())};
  const int64_t size = weights.type().elements() / weights.shape()[0];
  for (int64_t first = 0; first < weights.type().elements(); first += size) {
    const std::optional<float> step =
        FindStep(weights.values<float>().subspan(first, size), bits,
                 integers.whole.mutable_values<float>().subspan(first, size));
    if (!step) return std::nullopt;
    integers.steps.push_back(*step);
  }
  return integers;
}

}  // namespace convlane::graph
