// The activations that fuse into another operation, for the host and the device.
#pragma once

#include <cmath>
#include <cstdint>

#include "kernels/ops/dtype.h"

namespace convlane {

struct Activation {
  enum class Kind : uint8_t {
    kNone,
    kRelu,
    kClip,       // To [alpha, beta].
    kLeakyRelu,  // Slope alpha.
    kSigmoid,
    kSilu,
    kHardSigmoid,  // alpha * x + beta, clipped to [0, 1].
    kHardSwish,
    kGelu,
    kGeluTanh,
    kTanh,
  };

  Kind kind = Kind::kNone;
  float alpha = 0;
  float beta = 0;

  bool operator==(const Activation&) const = default;
};

// NaN stays NaN, so that a broken frame cannot pass for an empty one.
CONVLANE_HOST_DEVICE inline float Clip(float x, float low, float high) {
  const float raised = x < low ? low : x;
  return raised > high ? high : raised;
}

template <Activation::Kind kKind>
CONVLANE_HOST_DEVICE inline float Activate(float x, float alpha, float beta) {
  using enum Activation::Kind;
  if constexpr (kKind == kRelu) return x < 0 ? 0 : x;
  if constexpr (kKind == kClip) return Clip(x, alpha, beta);
  if constexpr (kKind == kLeakyRelu) return x < 0 ? alpha * x : x;
  if constexpr (kKind == kSigmoid) return 1 / (1 + expf(-x));
  if constexpr (kKind == kSilu) return x / (1 + expf(-x));
  if constexpr (kKind == kHardSigmoid) return Clip(alpha * x + beta, 0, 1);
  if constexpr (kKind == kHardSwish) return x * Clip(x * (1.0F / 6) + 0.5F, 0, 1);
  if constexpr (kKind == kGelu) return 0.5F * x * (1 + erff(x * 0.70710678F));
  if constexpr (kKind == kGeluTanh) {
    return 0.5F * x * (1 + tanhf(0.79788456F * (x + 0.044715F * x * x * x)));
  }
  if constexpr (kKind == kTanh) return tanhf(x);
  return x;
}

// Calls `visit.template operator()<kind>()`, so that a loop over values switches only once.
template <class Visitor>
CONVLANE_HOST_DEVICE inline decltype(auto) VisitActivation(Activation::Kind kind, Visitor&& visit) {
  using enum Activation::Kind;
  // clang-format off
  switch (kind) {
    case kRelu:        return visit.template operator()<kRelu>();
    case kClip:        return visit.template operator()<kClip>();
    case kLeakyRelu:   return visit.template operator()<kLeakyRelu>();
    case kSigmoid:     return visit.template operator()<kSigmoid>();
    case kSilu:        return visit.template operator()<kSilu>();
    case kHardSigmoid: return visit.template operator()<kHardSigmoid>();
    case kHardSwish:   return visit.template operator()<kHardSwish>();
    case kGelu:        return visit.template operator()<kGelu>();
    case kGeluTanh:    return visit.template operator()<kGeluTanh>();
    case kTanh:        return visit.template operator()<kTanh>();
    case kNone:        break;
  }
  // clang-format on
  return visit.template operator()<kNone>();
}

CONVLANE_HOST_DEVICE inline float Activate(float x, const Activation& activation) {
  return VisitActivation(activation.kind, [&]<Activation::Kind kKind>() {
    return Activate<kKind>(x, activation.alpha, activation.beta);
  });
}

}  // namespace convlane
