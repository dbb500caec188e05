// Recognises attention as exporters spell it out.
#pragma once

#include "server/graph/passes/rewriter.h"

namespace convlane::graph {

// What stands for a matrix product, if one of its factors is a softmax of another product.
Maybe AsAttention(Rewriter& rewriter, const Draft& product);

}  // namespace convlane::graph
