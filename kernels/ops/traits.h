// What the compiler's passes know of a primitive, so that none of them needs a list of primitives.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <span>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "kernels/ops/tensor.h"

namespace convlane {

// How a primitive takes more items at once.
enum class Batching : uint8_t {
  kImages,             // Along axis 0 alone. It works along every other axis.
  kEqualShapes,        // Along any axis that it does not work along, where its inputs must agree.
  kBroadcast,          // Likewise, but a graph broadcasts its inputs by NumPy's rule.
  kBroadcastToFirst,   // Likewise, to the first input's shape.
  kBroadcastMatrices,  // Likewise, over all axes but the last two.
};

// How a float result relates to the inputs, which decides whether FP16 can hold it.
enum class ResultRange : uint8_t {
  kProduct,     // Sums of products, for tensor cores. A network's precision is that of these.
  kSameType,    // It must be stored in the first input's type.
  kNearInputs,  // It fits wherever they do.
  kMayGrow,     // As an exponential does.
};

// The layout in which a primitive writes its result at full speed.
enum class Arrangement : uint8_t {
  kPixels,            // Channels last.
  kLikeImage,         // That of the first input, with any distance between pixels.
  kMatrices,          // With adjacent rows or adjacent columns.
  kRows,              // With adjacent elements along the last axis.
  kLikeFirstInput,    // Any, but best in that input's order.
  kLikeLargestInput,  // Any, but best in that input's order.
};

// What a primitive does with one input.
enum class InputRole : uint8_t {
  kValues,   // Reads it in whatever type it has.
  kExact,    // Reads it as FP32.
  kMatrix,   // Multiplies it, so it may be narrowed to the network's precision.
  kPixels,   // Likewise, and reads it channels last.
  kTable,    // Reads it as it is, and alike for every item of a batch.
  kWeights,  // Repacks it beforehand, so it must be a constant.
};

// Negative axes count from the end.
class AxisSet {
 public:
  AxisSet() = default;
  AxisSet(std::initializer_list<int64_t> axes) : AxisSet(std::span(axes)) {}
  explicit AxisSet(std::span<const int64_t> axes) {
    for (const int64_t axis : axes) bits_ |= Bit(axis);
  }

  bool Has(int axis, int rank) const { return (bits_ & (Bit(axis) | Bit(axis - rank))) != 0; }

 private:
  static uint32_t Bit(int64_t axis) {
    return axis >= -kMaxRank && axis < kMaxRank ? 1U << (axis + kMaxRank) : 0;
  }

  uint32_t bits_ = 0;
};

struct Traits {
  struct Input {
    InputRole role;
    AxisSet axes;  // Along which elements are combined, picked or moved.
  };
  using Inputs = absl::InlinedVector<Input, 5>;  // With those that are optional.

  // No trait has a default.
  Traits(Batching batching, ResultRange range, Arrangement arrangement, Inputs inputs)
      : batching(batching), range(range), arrangement(arrangement), inputs(std::move(inputs)) {}

  Batching batching;
  ResultRange range;
  Arrangement arrangement;
  Inputs inputs;
};

}  // namespace convlane
