// Which layers of a float network are to run in 8 bits, and on what grids.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "server/graph/graph.h"

namespace convlane::graph {

// A code, from 0 to 255, stands for (code - zero) * scale.
struct Grid {
  float scale = 1;
  float zero = 0;
};

struct Quantization {
  int weight_bits = 8;
  std::map<std::string, Grid> inputs;  // Of the layers, by LayerKey.
};

// What a node of a Simplified graph is known by in every graph of its model, whatever the batch and
// the picture's size. Layers with equal keys share a grid. Nothing unless it could run in 8 bits.
std::optional<std::string> LayerKey(const Graph& graph, const Node& node);

}  // namespace convlane::graph
