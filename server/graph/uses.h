// Which nodes a graph's outputs need, and how often each value is read.
#pragma once

#include <vector>

#include "server/graph/graph.h"

namespace convlane::graph {

struct Uses {
  explicit Uses(const Graph& graph);

  std::vector<const Node*> live_nodes;  // In the graph's order.
  ByValue<int> count;                   // By live nodes and by output ports.
};

}  // namespace convlane::graph
