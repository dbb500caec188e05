// Element-wise kernels: a thread for each value, or for several floats.
#pragma once

#include "kernels/cuda/common/walk.h"
#include "kernels/ops/activation.h"
#include "kernels/ops/function.h"

namespace convlane::cuda {

struct ElementwiseParams {
  static constexpr int kMaxInputs = 3;

  // Where an operand keeps a thread's kFloatLanes values.
  struct Lanes {
    int stride = 0;
    bool packed = false;  // Adjacent and aligned.
  };

  Array y;
  std::array<Array, kMaxInputs> inputs;
  Function function = Function::kIdentity;
  Activation activation;
  // y, the inputs, and the position of a thread's first lane along the lanes' axis.
  Walk<2 + kMaxInputs> walk;
  int lane_axis_size = 0;
  int lane_step = 0;  // Along that axis.
  std::array<Lanes, 1 + kMaxInputs> lanes;
};

// The functions of the wide kernel: those that networks apply to whole feature maps.
constexpr bool HasWideForm(Function function) {
  using enum Function;
  return function == kIdentity || function == kAbs || function == kNeg || function == kSqrt ||
         function == kExp || function == kErf || function == kMish || function == kAdd ||
         function == kSub || function == kMul || function == kDiv || function == kMax ||
         function == kMin || function == kPrelu || function == kElu || function == kMulAdd ||
         function == kPow || function == kLog || function == kSoftplus || function == kEqual ||
         function == kLess || function == kLessOrEqual;
}

// kFloatLanes floats a thread. Unless `strided`, each operand's lanes are packed or of stride 0,
// and the result is floats.
auto WideElementwiseKernel(bool strided) -> void (*)(ElementwiseParams);
auto ElementwiseKernel(bool floats) -> void (*)(ElementwiseParams);

}  // namespace convlane::cuda
