// Chooses where each value of a graph should be written, so that as few as possible are copied.
#pragma once

#include <optional>

#include "kernels/ops/program.h"
#include "server/graph/graph.h"
#include "server/graph/uses.h"

namespace convlane::graph {

struct Placement {
  // How the convolutions that read the value would like it laid out.
  std::optional<View> wanted;
  // How it lies if nothing better is found: in a buffer of its own, or as a view of its input's.
  View natural;
  // Where it is needed in the end: in an output port, or in a slice of a concatenation. No two
  // values that get written share an element of their homes.
  std::optional<Operand> home;
  // Its only reader leads to a Reshape that has to copy it, and can change its type on the way.
  bool copied_later = false;
};

// `program` has the graph's ports, and gains the buffers that homes lie in.
ByValue<Placement> Place(const Graph& graph, const Uses& uses, const LayoutRules& rules,
                         Program& program);

// Pixels should start at multiples of this many elements.
int64_t PixelMultiple(DType dtype, const LayoutRules& rules);

// Channels last, with pixels padded as `rules` ask.
View PixelLayout(const TensorType& type, const LayoutRules& rules);

// Whether input `index` of a node is an image that a convolution reads.
bool ReadsPixels(const Node& node, int index);

}  // namespace convlane::graph
