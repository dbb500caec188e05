#pragma once

#include <cstdint>

#include "kernels/ops/primitive.h"

namespace convlane {

// queries [batch..., L, D], keys [batch..., S, D], values [batch..., S, E], bias?...
//   -> softmax(scale * queries * keys' + bias) * values, [batch..., L, E]
// The scores are never stored. A query whose scores are all minus infinity gives zeros. Where the
// three are all FP16, the softmax and the result may be rounded to FP16. Biases are FP32.
struct Attention {
  enum Input : uint8_t { kQueries, kKeys, kValues, kBias };
  // Each is the number of inputs that it takes.
  enum class Bias : uint8_t {
    kNone,
    kWhole,  // [batch..., L, S]
    kGrid,  // [batch..., L, R] and [batch..., L, C]: the terms for the row and the column of a key,
            // where the keys are an R x C grid.
  };

  static constexpr int kHeadMultiple = 8;
  static constexpr int kMaxHeadSize = 128;
  static constexpr bool TakesHeadSize(int64_t size) {
    return size % kHeadMultiple == 0 && size <= kMaxHeadSize;
  }

  float scale = 1;
  Bias bias = Bias::kNone;
};

const Rules<Attention>& RulesOf(const Attention&);

}  // namespace convlane
