// Folds what rearranges a convolution's or a pool's input into its windows and weights.
#pragma once

#include "server/graph/passes/rewriter.h"

namespace convlane::graph {

// The kernels for a picture's few channels are slow at strides from this on.
inline constexpr int kLeastPatchSide = 4;

// For a draft of a Conv or a Pool.
Maybe FoldPrologue(Rewriter& rewriter, const Draft& draft);

}  // namespace convlane::graph
