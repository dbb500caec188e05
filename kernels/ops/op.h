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
#include "kernels/ops/primitives/attention.h"
#include "kernels/ops/primitives/conv.h"
#include "kernels/ops/primitives/copy.h"
#include "kernels/ops/primitives/elementwise.h"
#include "kernels/ops/primitives/filter.h"
#include "kernels/ops/primitives/gather.h"
#include "kernels/ops/primitives/grid_sample.h"
#include "kernels/ops/primitives/interpolate.h"
#include "kernels/ops/primitives/matmul.h"
#include "kernels/ops/primitives/normalize.h"
#include "kernels/ops/primitives/pool.h"
#include "kernels/ops/primitives/recurrent.h"
#include "kernels/ops/primitives/reduce.h"
#include "kernels/ops/primitives/softmax.h"
#include "kernels/ops/primitives/top_k.h"
#include "kernels/ops/tensor.h"
#include "kernels/ops/traits.h"
#include "kernels/ops/vision/detect.h"
#include "kernels/ops/vision/prepare_frame.h"

namespace convlane {

using Op = std::variant<Conv, Filter, Pool, MatMul, Attention, Recurrent, Interpolate, GridSample,
                        Copy, Elementwise, Gather, Reduce, Softmax, Normalize, TopK, PrepareFrame,
                        DecodeBoxes, SelectBoxes, GatherBoxes>;

// The types that `op` gives, or what is wrong with it. `result` asks for another element type
// for the first one, where the operation can store it. By default floats give the widest input
// type, not counting weights and tables, and a filter on integers gives FP32.
absl::StatusOr<std::vector<TensorType>> ResultTypes(const Op& op,
                                                    std::span<const TensorType> inputs,
                                                    std::optional<DType> result = std::nullopt);

Traits TraitsOf(const Op& op);

// The same operation on inputs that have gained a first axis.
Op OnNewFirstAxis(Op op);

// Whether input `index` is weights, which back ends repack and which must therefore be constant.
bool IsWeights(const Op& op, int index);

// Arithmetic operations (a multiply-add is two), saturating at INT64_MAX.
int64_t OperationCount(const Op& op, std::span<const TensorType> inputs);

// A short line for people: "conv 3x3 stride 2 silu".
std::string ToString(const Op& op);

// Appends bytes that differ whenever two operations do, for cache keys.
void AppendKey(const Op& op, std::string& key);

}  // namespace convlane
