// What a graph's nodes prove of their values, whatever the inputs.
#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "server/graph/graph.h"

namespace convlane::onnx {

// Holds every element but NaN. Its type holds any integer or float exactly.
struct Interval {
  long double least;
  long double most;

  bool Holds(long double x) const { return least <= x && x <= most; }
  bool Within(long double low, long double high) const { return low <= least && most <= high; }
};

// The graph may grow between calls.
class Bounds {
 public:
  explicit Bounds(const graph::Graph& graph) : graph_(graph) {}

  Interval Of(graph::Value x);

 private:
  Interval Known(graph::Value x);
  // Nothing if it may be any value of its type.
  std::optional<Interval> OfOutput(const graph::Node& node, size_t output);

  const graph::Graph& graph_;
  size_t nodes_seen_ = 0;
  std::vector<std::optional<Interval>> intervals_;  // By value.
};

}  // namespace convlane::onnx
