#include "server/graph/detect.h"

#include <vector>

#include "absl/status/status_macros.h"

namespace convlane::graph {

absl::StatusOr<Value> AddDetection(Graph& graph, const Detect& detect, Value table, Value head) {
  ASSIGN_OR_RETURN(std::vector<Value> inputs, graph.ApplyAll(DecodeBoxes{detect}, {table, head}));
  inputs.insert(inputs.begin(), table);
  ASSIGN_OR_RETURN(const Value chosen, graph.Apply(SelectBoxes::For(detect), inputs));
  inputs.insert(inputs.end(), {chosen, head});
  return graph.Apply(GatherBoxes{detect}, inputs);
}

}  // namespace convlane::graph
