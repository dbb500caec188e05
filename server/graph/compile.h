// Turns a graph into a program: rewrites it, then gives every value a buffer and strides.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "kernels/ops/program.h"
#include "server/graph/graph.h"
#include "server/graph/quantization.h"

namespace convlane::graph {

// How floats are stored between operations. Ports keep their types in every case.
enum class Precision : uint8_t {
  kAsIs,
  kFloat32,
  // Around convolutions and matrix products, on a back end where that pays. Reductions and the
  // arithmetic after the last convolutions stay FP32.
  kFloat16,
};

struct CompileOptions {
  Precision precision = Precision::kAsIs;
  // Off, each node becomes a step of its own: slower, and the reference for the rewrites' tests.
  bool rewrites = true;
  // What engine::IntegerWeightBits says of the back end. With 0, quantised graphs run in floats.
  int integer_weight_bits = 0;
  const Quantization* quantization = nullptr;  // Roundings to add to a float network.
};

// The graph after the rewrites that no back end or precision changes.
absl::StatusOr<Graph> Simplified(const Graph& graph);

// The program has the graph's ports, in their order, with their names and strides.
absl::StatusOr<Program> Compile(const Graph& graph, const LayoutRules& rules,
                                const CompileOptions& options = {});

}  // namespace convlane::graph
