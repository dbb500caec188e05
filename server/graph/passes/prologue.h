// Folds what rearranges a convolution's or a pool's input into its windows and weights.
#pragma once

#include "server/graph/passes/rewriter.h"

namespace convlane::graph {

// For a draft of a Conv or a Pool.
Maybe FoldPrologue(Rewriter& rewriter, const Draft& draft);

}  // namespace convlane::graph
