#include "server/graph/quoted.h"

#include "text/quoted.h"

namespace convlane::graph {

std::string Quoted(std::string_view text) {
  // Exporters name a node by the path of its module.
  return convlane::Quoted(text, "\"", /*max_bytes=*/120);
}

}  // namespace convlane::graph
