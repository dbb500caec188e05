// Recognises activations that are spelled as arithmetic.
#pragma once

#include "server/graph/passes/rewriter.h"

namespace convlane::graph {

// One operation that equals `value`, if that ends a SiLU, Mish, GELU, hard swish or hard sigmoid.
Maybe AsActivation(Rewriter& rewriter, Value value);

}  // namespace convlane::graph
