// The primitives. An Op holds what is not in its operands' types; ResultTypes checks the two
// together, and both a graph's nodes and a program's steps are made only through it.
//
// Floats are computed in FP32 whatever their storage, and an operation's float operands may mix
// FP32 and FP16 unless its comment says otherwise.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/ops/activation.h"
#include "kernels/ops/function.h"
#include "kernels/ops/tensor.h"
#include "kernels/ops/vision.h"
#include "kernels/ops/window.h"

namespace convlane {

// x [N, C, in...], weights [K, C / groups, taps...], bias [K], residual? -> [N, K, out...]
// Weights and bias are FP32 constants. With an FP16 x the weights may be rounded to FP16, and sums
// are FP32; with an FP32 x the result is FP32-accurate. The residual has the result's shape.
struct Conv {
  enum class Residual : uint8_t { kNone, kBeforeActivation, kAfterActivation };
  enum Input : uint8_t { kX, kWeights, kBias, kResidual };

  Windows windows;
  int64_t groups = 1;
  Activation activation;
  Residual residual = Residual::kNone;
};

// x [N, C, H, W], taps [1 or C, rows, columns] -> [N, C, H, W]
// A correlation anchored at (rows / 2, columns / 2). The taps are an FP32 constant. x and the
// result are FP32, FP16, UINT8 or UINT16; integer results round to even and saturate.
struct Filter {
  static constexpr int kMaxTaps = 63;
  Border border = Border::kZero;
};

// x [N, C, in...] -> [N, C, out...], of x's type. Averages take floats; the others UINT8 and
// UINT16 too. Max and min ignore padding, and NaN beside other values; a window with nothing else
// gives the identity (minus infinity, or 0 for an integer, in a max).
struct Pool {
  enum class Kind : uint8_t { kMax, kMin, kAverage, kAverageWithPads };
  Kind kind = Kind::kMax;
  Windows windows;
};

// a [batch..., M, K], b [batch..., K, N] -> [batch..., M, N]. Floats, with equal batch axes.
struct MatMul {};

// x [N, C, H, W], rows INT32 [OH], row_weights FP32 [OH], columns INT32 [OW], column_weights
// FP32 [OW] -> [N, C, OH, OW]. Output row i is (1 - w) * x[r] + w * x[min(r + 1, H - 1)], with
// r = rows[i] and w = row_weights[i], and likewise across. The tables carry the resize mode.
struct Interpolate {};

// x -> the same shape, in any type. To an integer type, values saturate and NaN gives 0.
struct Copy {
  enum class Rounding : uint8_t { kNearestEven, kTowardZero };
  Rounding rounding = Rounding::kNearestEven;
};

// Inputs of one shape -> activation(function(inputs)). Broadcast first, through the view.
// Inputs are all floats or all of one other type, apart from kWhere's BOOL condition.
// Comparisons give BOOL. Only floats take an activation.
struct Elementwise {
  Function function = Function::kIdentity;
  Activation activation;
};

// x, indices (INT32 or INT64) -> the indices' shape, in x's type: ONNX's GatherElements, with
// the other axes of equal size. Negative indices count from the end; the rest are clamped.
struct Gather {
  int axis = 0;
};

// x -> x with each of `axes` (ascending) at size 1. kArgMax and kArgMin take one axis and give
// INT64; the others give x's type.
struct Reduce {
  Reduction reduction = Reduction::kSum;
  Dims axes;
};

// x -> the same shape. Floats.
struct Softmax {
  int axis = 0;
  bool log = false;
};

// x, scale, bias (all of one shape) -> (x - mean) / sqrt(variance + epsilon) * scale + bias,
// with the mean and variance taken over `axes` (ascending). Floats.
struct Normalize {
  Dims axes;
  float epsilon = 1e-5F;
};

// x -> values, INT64 indices, with `axis` at size k: best first, and equals by rising index.
// NaN ranks above every number.
struct TopK {
  int axis = 0;
  int64_t k = 1;
  bool largest = true;
};

using Op = std::variant<Conv, Filter, Pool, MatMul, Interpolate, Copy, Elementwise, Gather, Reduce,
                        Softmax, Normalize, TopK, PrepareFrame, Detect>;

// The types that `op` gives, or what is wrong with it. `result` asks for another element type
// for the first one, where the operation can store it. By default floats give the widest input
// type, not counting weights and tables, and a filter on integers gives FP32.
absl::StatusOr<std::vector<TensorType>> ResultTypes(const Op& op,
                                                    std::span<const TensorType> inputs,
                                                    std::optional<DType> result = std::nullopt);

// Whether input `index` is weights, which back ends repack and which must therefore be constant.
bool IsWeights(const Op& op, int index);

// Arithmetic operations (a multiply-add is two), saturating at INT64_MAX.
int64_t OperationCount(const Op& op, std::span<const TensorType> inputs);

// A short line for people: "conv 3x3 stride 2 silu".
std::string ToString(const Op& op);

// Appends bytes that differ whenever two operations do, for cache keys.
void AppendKey(const Op& op, std::string& key);

}  // namespace convlane
