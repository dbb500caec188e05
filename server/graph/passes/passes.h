// The passes of the compiler, in the order in which it runs them. Each keeps the graph's ports.
#pragma once

#include "absl/status/statusor.h"
#include "kernels/ops/program.h"
#include "server/graph/graph.h"
#include "server/graph/quantization.h"

namespace convlane::graph {

// Replaces what exporters spell out with the primitive that means the same: activations, layer
// normalisation, attention, Focus as slices, and a patch embedding or a product with a constant
// matrix as a 1x1 convolution.
absl::StatusOr<Graph> RecogniseIdioms(const Graph& graph);

// Makes a chain of views that reorders tokens one Gather, ahead of the layer normalisation or the
// product that made them. Those can then fuse with what follows the chain.
absl::StatusOr<Graph> HoistShuffles(const Graph& graph);

// Moves Transposes and Reshapes after the element-wise operations that follow them, where they
// cancel, and no longer stand between a convolution and what could fuse with it.
absl::StatusOr<Graph> SinkViews(const Graph& graph);

// Folds arithmetic, activations, residuals and conversions into the operation before them, and
// padding and Focus into the one after.
absl::StatusOr<Graph> Fuse(const Graph& graph);

// Stores floats as `dtype` around convolutions and matrix products, and as FP32 elsewhere.
absl::StatusOr<Graph> AssignPrecision(const Graph& graph, DType dtype);

// Rounds the inputs and the weights of the layers that `quantization` names.
absl::StatusOr<Graph> Quantize(const Graph& graph, const Quantization& quantization);

// Whether the graph rounds floats to whole numbers, as every quantised one does.
bool IsQuantized(const Graph& graph);

// Turns quantisation in FP32 into the forms of kernels/ops/primitives/eight_bits.h. A convolution
// whose weights need more than `weight_bits` stays in floats.
absl::StatusOr<Graph> UseEightBits(const Graph& graph, int weight_bits);

// Gives a weight_exponent to each FP16 convolution whose weights FP16 cannot hold as they are.
absl::StatusOr<Graph> ScaleWeights(const Graph& graph);

// Stacks the weights of convolutions that differ in nothing else, where that needs no Copy.
absl::StatusOr<Graph> MergeSiblings(const Graph& graph, const LayoutRules& rules);

}  // namespace convlane::graph
