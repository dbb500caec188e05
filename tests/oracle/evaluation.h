// The oracle's view of one step, and the error that each kind of arithmetic is allowed.
#pragma once

#include <cmath>
#include <cstdint>
#include <vector>

#include "kernels/ops/program.h"
#include "tests/oracle/elements.h"
#include "tests/oracle/oracle.h"

namespace convlane::oracle {

// The most that one rounding changes a value, as a share of it.
inline constexpr double kFloatRounding = 0x1p-24;
inline constexpr double kHalfRounding = 0x1p-11;

// The error allowed an FP32 sum, as a share of the root of the sum of the squares of its terms and
// its total. Roundings add up at random, so it grows with the root of their number.
inline double SumError(int64_t terms) {
  return kFloatRounding * (16 + 4 * std::sqrt(static_cast<double>(terms)));
}

struct Source {
  View view;
  const std::byte* bytes = nullptr;     // An input or a constant,
  const Estimate* estimates = nullptr;  // or an earlier step's result.

  Estimate At(int64_t offset) const {
    return estimates != nullptr ? estimates[offset] : Estimate{Load(view.dtype, bytes, offset)};
  }
  Estimate At(const Index& index) const { return At(OffsetOf(view, index)); }
};

struct Evaluation {
  std::vector<Source> inputs;
  std::vector<Prediction> outputs;
  int64_t thinning = 1;  // About one output in this many is wanted.

  const View& output() const { return outputs.front().operand.view; }
  // The step with which to walk `shape`. It shares no factor with a size, to miss no row or column.
  int64_t Every(const Dims& shape) const;
  // Allows for rounding `estimate` to the output's type; integers round to even and saturate.
  void Emit(const Index& index, Estimate estimate, int output = 0);
};

Estimate Activated(Estimate x, const Activation& activation);

void Evaluate(const Conv& conv, Evaluation& step);
void Evaluate(const Filter& filter, Evaluation& step);
void Evaluate(const Pool& pool, Evaluation& step);
void Evaluate(const MatMul& matmul, Evaluation& step);
void Evaluate(const Attention& op, Evaluation& step);
void Evaluate(const Recurrent& op, Evaluation& step);
void Evaluate(const Interpolate& interpolate, Evaluation& step);
void Evaluate(const GridSample& op, Evaluation& step);
void Evaluate(const Copy& copy, Evaluation& step);
void Evaluate(const Elementwise& op, Evaluation& step);
void Evaluate(const Gather& gather, Evaluation& step);
void Evaluate(const Reduce& reduce, Evaluation& step);
void Evaluate(const Softmax& softmax, Evaluation& step);
void Evaluate(const Normalize& normalize, Evaluation& step);
void Evaluate(const TopK& top, Evaluation& step);

// `value` as an integer of type `dtype` holds it, modulo the type's range.
double Wrapped(int64_t value, DType dtype);

}  // namespace convlane::oracle
