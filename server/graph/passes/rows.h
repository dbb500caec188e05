// A row is the last axis of a value: one token's channels.
#pragma once

#include "server/graph/passes/rewriter.h"

namespace convlane::graph {

// Each row of `x` times `weights`, [filters, channels], plus `bias`. The rows become the pixels of
// a 1x1 convolution, so that a bias, an activation and a residual fuse.
Maybe ProductOfRows(Rewriter& rewriter, Maybe x, Maybe weights, Maybe bias, DType result);

}  // namespace convlane::graph
