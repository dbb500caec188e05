// What the primitives' shape rules share. The messages reach users.
#pragma once

#include <initializer_list>
#include <string_view>

#include "kernels/ops/activation.h"
#include "kernels/ops/rules.h"
#include "kernels/ops/window.h"

namespace convlane {

using DTypes = std::initializer_list<DType>;

inline constexpr DTypes kFloats = {DType::kFloat32, DType::kFloat16};
inline constexpr DTypes kPixels = {DType::kFloat32, DType::kFloat16, DType::kUint8, DType::kUint16};

absl::Status CheckCount(Inputs inputs, int count);
absl::Status CheckDType(std::string_view field, DType dtype, DTypes allowed);
absl::Status CheckShape(std::string_view field, const TensorType& type, const Dims& shape);
absl::Status CheckRank(std::string_view field, const TensorType& type, int rank);
absl::Status CheckAxis(int64_t axis, const TensorType& x);
absl::Status CheckAxes(const Dims& axes, const TensorType& x);
absl::Status CheckActivation(const Activation& activation);
absl::Status CheckOneShape(Inputs inputs);

// The shape of `x` with the windows' output sizes.
absl::StatusOr<Dims> WindowedShape(const TensorType& x, const Windows& windows);

Results Result(DType dtype, DTypes allowed, Dims shape);
Results FixedResult(DType dtype, Wanted wanted, Dims shape);
// Checks that `inputs` are floats, and gives the widest of their types unless another is wanted.
Results FloatResult(Inputs inputs, Wanted wanted, Dims shape);

}  // namespace convlane
