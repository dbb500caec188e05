#include "server/graph/uses.h"

#include <algorithm>

namespace convlane::graph {

Uses::Uses(const Graph& graph) : count(graph) {
  for (const Graph::Port& port : graph.outputs()) ++count[port.value];
  for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node) {
    if (std::ranges::none_of(node->outputs, [&](Value value) { return count[value] > 0; }))
      continue;
    live_nodes.push_back(&*node);
    for (const Value input : node->inputs) ++count[input];
  }
  std::ranges::reverse(live_nodes);
}

}  // namespace convlane::graph
