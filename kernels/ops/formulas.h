// What each primitive does to single values, for the host and the device.
//
// Values are computed as float or as int64_t, whatever type stores them.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "kernels/ops/dtype.h"
#include "kernels/ops/function.h"

namespace convlane {

template <class T>
CONVLANE_HOST_DEVICE constexpr bool IsNan(T x) {
  return x != x;  // NOLINT(misc-redundant-expression)
}

// Element-wise functions. Inputs that a function does not take are ignored, and truth is 1 or 0.

// Those that read the same for floats and integers. Any other gives `a`.
template <Function kFunction, class T>
CONVLANE_HOST_DEVICE inline T ApplyLogic(T a, T b, T c) {
  using enum Function;
  if constexpr (kFunction == kNot) return a == 0;
  if constexpr (kFunction == kAnd) return a != 0 && b != 0;
  if constexpr (kFunction == kOr) return a != 0 || b != 0;
  if constexpr (kFunction == kXor) return (a != 0) != (b != 0);
  if constexpr (kFunction == kEqual) return a == b;
  if constexpr (kFunction == kLess) return a < b;
  if constexpr (kFunction == kLessOrEqual) return a <= b;
  if constexpr (kFunction == kWhere) return a != 0 ? b : c;
  return a;
}

template <Function kFunction>
CONVLANE_HOST_DEVICE inline float Apply(float a, float b, float c) {
  using enum Function;
  if constexpr (kFunction == kAbs) return fabsf(a);
  if constexpr (kFunction == kNeg) return -a;
  if constexpr (kFunction == kSign) return a > 0 || a < 0 ? copysignf(1, a) : a;
  if constexpr (kFunction == kFloor) return floorf(a);
  if constexpr (kFunction == kCeil) return ceilf(a);
  if constexpr (kFunction == kRound) return rintf(a);
  if constexpr (kFunction == kSqrt) return sqrtf(a);
  if constexpr (kFunction == kReciprocal) return 1 / a;
  if constexpr (kFunction == kExp) return expf(a);
  if constexpr (kFunction == kLog) return logf(a);
  if constexpr (kFunction == kErf) return erff(a);
  if constexpr (kFunction == kSin) return sinf(a);
  if constexpr (kFunction == kCos) return cosf(a);
  // In this form the exponential cannot overflow.
  if constexpr (kFunction == kSoftplus) return (a > 0 ? a : 0) + log1pf(expf(-fabsf(a)));
  if constexpr (kFunction == kMish) return a * tanhf(Apply<kSoftplus>(a, b, c));
  if constexpr (kFunction == kAdd) return a + b;
  if constexpr (kFunction == kSub) return a - b;
  if constexpr (kFunction == kMul) return a * b;
  if constexpr (kFunction == kDiv) return a / b;
  if constexpr (kFunction == kMod) {
    const float remainder = fmodf(a, b);
    return remainder != 0 && (remainder < 0) != (b < 0) ? remainder + b : remainder;
  }
  if constexpr (kFunction == kFmod) return fmodf(a, b);
  if constexpr (kFunction == kPow) return powf(a, b);
  if constexpr (kFunction == kMax) return a > b || IsNan(a) ? a : b;
  if constexpr (kFunction == kMin) return a < b || IsNan(a) ? a : b;
  if constexpr (kFunction == kPrelu) return a < 0 ? a * b : a;
  if constexpr (kFunction == kElu) return a < 0 ? b * expm1f(a) : a;
  if constexpr (kFunction == kMulAdd) return fmaf(a, b, c);
  return ApplyLogic<kFunction>(a, b, c);
}

// Wraps on overflow. A negative exponent divides, toward zero.
CONVLANE_HOST_DEVICE inline int64_t IntegerPower(int64_t base, int64_t exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  uint64_t power = 1;
  auto square = static_cast<uint64_t>(base);
  for (auto bits = static_cast<uint64_t>(exponent); bits != 0; bits >>= 1, square *= square) {
    if ((bits & 1) != 0) power *= square;
  }
  return static_cast<int64_t>(power);
}

// Overflow wraps, and so does storing the result in a narrower type. Functions that only floats
// have give `a`.
template <Function kFunction>
CONVLANE_HOST_DEVICE inline int64_t Apply(int64_t a, int64_t b, int64_t c) {
  using enum Function;
  [[maybe_unused]] const auto bits = [](int64_t x) { return static_cast<uint64_t>(x); };
  if constexpr (kFunction == kAbs) return a < 0 ? Apply<kNeg>(a, b, c) : a;
  if constexpr (kFunction == kNeg) return static_cast<int64_t>(0 - bits(a));
  if constexpr (kFunction == kSign) return int64_t{a > 0} - int64_t{a < 0};
  if constexpr (kFunction == kAdd) return static_cast<int64_t>(bits(a) + bits(b));
  if constexpr (kFunction == kSub) return static_cast<int64_t>(bits(a) - bits(b));
  if constexpr (kFunction == kMul) return static_cast<int64_t>(bits(a) * bits(b));
  // Dividing the lowest integer by -1 would trap, as dividing by 0 would.
  if constexpr (kFunction == kDiv) return b == 0 || b == -1 ? Apply<kMul>(a, b, c) : a / b;
  if constexpr (kFunction == kFmod) return b == 0 || b == -1 ? 0 : a % b;
  if constexpr (kFunction == kMod) {
    const int64_t remainder = Apply<kFmod>(a, b, c);
    return remainder != 0 && (remainder < 0) != (b < 0) ? remainder + b : remainder;
  }
  if constexpr (kFunction == kPow) return IntegerPower(a, b);
  if constexpr (kFunction == kMax) return a > b ? a : b;
  if constexpr (kFunction == kMin) return a < b ? a : b;
  if constexpr (kFunction == kPrelu) return a < 0 ? Apply<kMul>(a, b, c) : a;
  if constexpr (kFunction == kMulAdd) return static_cast<int64_t>(bits(a) * bits(b) + bits(c));
  return ApplyLogic<kFunction>(a, b, c);
}

// Calls `visit.template operator()<function>()`, so that a loop over values switches only once.
template <class Visitor>
CONVLANE_HOST_DEVICE inline decltype(auto) VisitFunction(Function function, Visitor&& visit) {
  using enum Function;
  // clang-format off
  switch (function) {
    case kAbs:         return visit.template operator()<kAbs>();
    case kNeg:         return visit.template operator()<kNeg>();
    case kSign:        return visit.template operator()<kSign>();
    case kFloor:       return visit.template operator()<kFloor>();
    case kCeil:        return visit.template operator()<kCeil>();
    case kRound:       return visit.template operator()<kRound>();
    case kSqrt:        return visit.template operator()<kSqrt>();
    case kReciprocal:  return visit.template operator()<kReciprocal>();
    case kExp:         return visit.template operator()<kExp>();
    case kLog:         return visit.template operator()<kLog>();
    case kErf:         return visit.template operator()<kErf>();
    case kSin:         return visit.template operator()<kSin>();
    case kCos:         return visit.template operator()<kCos>();
    case kSoftplus:    return visit.template operator()<kSoftplus>();
    case kMish:        return visit.template operator()<kMish>();
    case kNot:         return visit.template operator()<kNot>();
    case kAdd:         return visit.template operator()<kAdd>();
    case kSub:         return visit.template operator()<kSub>();
    case kMul:         return visit.template operator()<kMul>();
    case kDiv:         return visit.template operator()<kDiv>();
    case kMod:         return visit.template operator()<kMod>();
    case kFmod:        return visit.template operator()<kFmod>();
    case kPow:         return visit.template operator()<kPow>();
    case kMax:         return visit.template operator()<kMax>();
    case kMin:         return visit.template operator()<kMin>();
    case kPrelu:       return visit.template operator()<kPrelu>();
    case kElu:         return visit.template operator()<kElu>();
    case kAnd:         return visit.template operator()<kAnd>();
    case kOr:          return visit.template operator()<kOr>();
    case kXor:         return visit.template operator()<kXor>();
    case kEqual:       return visit.template operator()<kEqual>();
    case kLess:        return visit.template operator()<kLess>();
    case kLessOrEqual: return visit.template operator()<kLessOrEqual>();
    case kWhere:       return visit.template operator()<kWhere>();
    case kMulAdd:      return visit.template operator()<kMulAdd>();
    case kIdentity:    break;
  }
  // clang-format on
  return visit.template operator()<kIdentity>();
}

// Copy's conversions to an integer type or bool. Values saturate, and NaN gives 0. To bool,
// anything but 0 is true, NaN included.

template <class To>
CONVLANE_HOST_DEVICE inline To Saturate(int64_t x) {
  if constexpr (std::is_same_v<To, bool>) return x != 0;
  constexpr auto kLowest = static_cast<int64_t>(+std::numeric_limits<To>::lowest());
  constexpr int64_t kHighest = std::numeric_limits<To>::max();
  const int64_t raised = x < kLowest ? kLowest : x;
  return static_cast<To>(raised > kHighest ? kHighest : raised);
}

// Rounds to the nearest even integer, unless `toward_zero`.
template <class To>
CONVLANE_HOST_DEVICE inline To Saturate(float x, bool toward_zero = false) {
  if constexpr (std::is_same_v<To, bool>) return x != 0;
  constexpr To kLowest = std::numeric_limits<To>::lowest();
  constexpr To kHighest = std::numeric_limits<To>::max();
  const float whole = toward_zero ? truncf(x) : rintf(x);
  if (IsNan(x)) return 0;
  if (whole <= static_cast<float>(kLowest)) return kLowest;
  // As a float, a wide type's highest value is one past it.
  return whole >= static_cast<float>(kHighest) ? kHighest : static_cast<To>(whole);
}

// Where a filter reads for position `i`, however far outside [0, size): an index, or -1 for zero.
CONVLANE_HOST_DEVICE constexpr int BorderIndex(int i, int size, Border border) {
  if (i >= 0 && i < size) return i;
  if (border == Border::kZero) return -1;
  if (border == Border::kReplicate || size == 1) return i < 0 ? 0 : size - 1;
  const int64_t period = 2 * (int64_t{size} - 1);
  const int64_t phase = (i < 0 ? -int64_t{i} : i) % period;
  return static_cast<int>(phase < size ? phase : period - phase);
}

// Where Gather reads for `index` along an axis of `size`.
CONVLANE_HOST_DEVICE constexpr int64_t GatherIndex(int64_t index, int64_t size) {
  if (index < 0) return index < -size ? 0 : index + size;
  return index < size ? index : size - 1;
}

// Reductions, on float or int64_t. NaN wins a maximum or a minimum, and so their indices too.

// The function that joins two partial results. A mean is a sum until it is divided.
CONVLANE_HOST_DEVICE constexpr Function CombinerOf(Reduction reduction) {
  using enum Reduction;
  if (reduction == kMax || reduction == kArgMax) return Function::kMax;
  if (reduction == kMin || reduction == kArgMin) return Function::kMin;
  return reduction == kProduct ? Function::kMul : Function::kAdd;
}

template <class T>
CONVLANE_HOST_DEVICE constexpr T IdentityOf(Reduction reduction) {
  using Limits = std::numeric_limits<T>;
  switch (CombinerOf(reduction)) {
    case Function::kMax:
      return Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
    case Function::kMin:
      return Limits::has_infinity ? Limits::infinity() : Limits::max();
    case Function::kMul:
      return 1;
    default:
      return 0;
  }
}

template <Reduction kReduction, class T>
CONVLANE_HOST_DEVICE inline T Combine(T a, T b) {
  return Apply<CombinerOf(kReduction)>(a, b, T{});
}

// A value and where it is along an axis.
template <class T>
struct Ranked {
  T value;
  int index;
};

// Whether ArgMax (if `largest`) or ArgMin picks `a` rather than `b`.
template <class T>
CONVLANE_HOST_DEVICE constexpr bool ArgPrefers(Ranked<T> a, Ranked<T> b, bool largest) {
  if (IsNan(a.value) != IsNan(b.value)) return IsNan(a.value);
  if (IsNan(a.value) || a.value == b.value) return a.index < b.index;
  return (a.value > b.value) == largest;
}

// Whether TopK lists `a` before `b`. NaN ranks above every number.
template <class T>
CONVLANE_HOST_DEVICE constexpr bool RanksBefore(Ranked<T> a, Ranked<T> b, bool largest) {
  if (IsNan(a.value) != IsNan(b.value)) return IsNan(a.value) == largest;
  return ArgPrefers(a, b, largest);
}

}  // namespace convlane
