// Attention on operands that lie as a transformer leaves them: [batch, token, head, size].
#pragma once

#include <cstdint>
#include <vector>

#include "tests/tester/case.h"

namespace convlane::test {

struct AttentionShape {
  DType dtype = DType::kFloat16;
  int64_t batch = 1;
  int64_t heads = 1;
  int64_t queries = 1;
  int64_t keys = 1;
  int64_t size = 64;
  int64_t value_size = size;
  Values values;
};

// Each bias broadcasts to [batch, heads, queries, its last size].
Case& AddAttention(Case& test, const AttentionShape& shape, std::vector<Operand> biases);
// With random biases of these shapes.
Case AttentionCase(const AttentionShape& shape, const std::vector<Dims>& biases = {});

}  // namespace convlane::test
