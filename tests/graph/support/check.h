// Judges compiled programs against their graphs.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "kernels/backend/backend.h"
#include "server/graph/compile.h"

namespace convlane::test {

inline constexpr LayoutRules kGpuRules = {
    .half_storage = true, .channel_slices = true, .pixel_alignment_bytes = 16};

const Backend& CpuBackend();

// A graph's outputs on seeded inputs, computed a node at a time on dense tensors, with none of the
// compiler's passes.
class Reference {
 public:
  explicit Reference(const graph::Graph& graph);

  // What is wrong with `program`'s results, or nothing. FP16 storage widens the tolerance.
  std::string Mismatch(const Program& program, const Backend& backend) const;

 private:
  std::vector<Tensor> inputs_;
  std::vector<Tensor> outputs_;
};

// Says which step writes a byte twice, reads one that is not written yet or leaves its buffer.
std::string BrokenRule(const Program& program);

std::vector<std::string> StepsOf(const Program& program);  // {"copy", "conv 3x3 silu"}
std::string Listing(const Program& program);               // With every operand, for failures.

}  // namespace convlane::test
