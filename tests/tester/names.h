// Short names for what cases say over and over.
#pragma once

#include <array>

#include "kernels/ops/op.h"

namespace convlane::test {

inline constexpr DType kFp16 = DType::kFloat16;
inline constexpr DType kFp32 = DType::kFloat32;
inline constexpr std::array kFloats = {kFp16, kFp32};
inline constexpr std::array kPixelTypes = {kFp16, kFp32, DType::kUint8, DType::kUint16};
inline constexpr std::array kAllTypes = {kFp16,        kFp32,         DType::kUint8, DType::kUint16,
                                         DType::kInt8, DType::kInt32, DType::kInt64, DType::kBool};

inline constexpr Conv::Residual kAddBefore = Conv::Residual::kBeforeActivation;
inline constexpr Conv::Residual kAddAfter = Conv::Residual::kAfterActivation;

inline constexpr Activation kRelu = {.kind = Activation::Kind::kRelu};
inline constexpr Activation kSilu = {.kind = Activation::Kind::kSilu};
inline constexpr Activation kHardSwish = {.kind = Activation::Kind::kHardSwish};
inline constexpr Activation kGelu = {.kind = Activation::Kind::kGelu};
inline constexpr std::array<Activation, 11> kActivations = {{
    {},
    kRelu,
    {.kind = Activation::Kind::kClip, .alpha = -0.5F, .beta = 1.25F},
    {.kind = Activation::Kind::kLeakyRelu, .alpha = 0.1F},
    {.kind = Activation::Kind::kSigmoid},
    kSilu,
    {.kind = Activation::Kind::kHardSigmoid, .alpha = 0.2F, .beta = 0.5F},
    kHardSwish,
    kGelu,
    {.kind = Activation::Kind::kGeluTanh},
    {.kind = Activation::Kind::kTanh},
}};

}  // namespace convlane::test
