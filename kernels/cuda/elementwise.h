// Element-wise kernels: a thread for each value, or for each pack of floats.
#pragma once

#include "kernels/cuda/walk.h"
#include "kernels/ops/activation.h"
#include "kernels/ops/function.h"

namespace convlane::cuda {

struct ElementwiseParams {
  static constexpr int kMaxInputs = 3;

  Array y;
  std::array<Array, kMaxInputs> inputs;
  std::array<bool, kMaxInputs> repeats{};  // One value of this input serves a whole pack.
  Function function = Function::kIdentity;
  Activation activation;
  Walk<1 + kMaxInputs> walk;  // y, then the inputs.
};

// The functions of the packed kernel: those that networks apply to whole feature maps.
constexpr bool HasPackedForm(Function function) {
  using enum Function;
  return function == kIdentity || function == kAbs || function == kNeg || function == kSqrt ||
         function == kExp || function == kErf || function == kMish || function == kAdd ||
         function == kSub || function == kMul || function == kDiv || function == kMax ||
         function == kMin || function == kPrelu || function == kElu || function == kMulAdd;
}

auto PackedElementwiseKernel() -> void (*)(ElementwiseParams);
auto ElementwiseKernel(bool floats) -> void (*)(ElementwiseParams);

}  // namespace convlane::cuda
