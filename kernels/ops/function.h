// The per-element functions and the reductions, by name. Device code includes this file.
#pragma once

#include <cstdint>

namespace convlane {

// Each means what the ONNX operator of its name means. Integer division by zero gives 0.
enum class Function : uint8_t {
  // One input.
  kIdentity,
  kAbs,
  kNeg,
  kSign,
  kFloor,
  kCeil,
  kRound,
  kSqrt,
  kReciprocal,
  kExp,
  kLog,
  kErf,
  kSin,
  kCos,
  kSoftplus,
  kMish,
  kNot,
  // Two inputs.
  kAdd,
  kSub,
  kMul,
  kDiv,
  kMod,   // Takes the divisor's sign.
  kFmod,  // Takes the dividend's sign.
  kPow,
  kMax,
  kMin,
  kPrelu,
  kElu,  // The second input is alpha.
  kAnd,
  kOr,
  kXor,
  kEqual,
  kLess,
  kLessOrEqual,
  // Three inputs.
  kWhere,
  kMulAdd,  // a * b + c
};

constexpr int InputCount(Function function) {
  if (function >= Function::kWhere) return 3;
  return function >= Function::kAdd ? 2 : 1;
}

enum class Reduction : uint8_t {
  kSum,
  kMean,
  kProduct,
  kMax,
  kMin,
  kArgMax,  // The first of equals.
  kArgMin,
};

// What a filter sees beyond the image abcd: 00|abcd|00, aa|abcd|dd or cb|abcd|cb.
enum class Border : uint8_t { kZero, kReplicate, kReflect };

}  // namespace convlane
