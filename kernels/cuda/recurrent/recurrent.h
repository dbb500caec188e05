// Recurrent's kernel.
#pragma once

#include <array>

#include "kernels/cuda/common/walk.h"
#include "kernels/ops/primitives/recurrent.h"

namespace convlane::cuda {

struct RecurrentParams {
  static constexpr int kMaxThreads = 1024;

  // Of [sequences, places or states, directions, units].
  struct Strides {
    constexpr int64_t At(int sequence, int place, int direction, int unit) const {
      return int64_t{sequence} * of[0] + int64_t{place} * of[1] + int64_t{direction} * of[2] +
             int64_t{unit} * of[3];
    }
    std::array<int, 4> of{};
  };

  // The state, the memory and the reset state; and the inputs and the products of every gate.
  constexpr int shared_bytes() const {
    return (3 + 2 * op.gates()) * units * static_cast<int>(sizeof(float));
  }

  Recurrent op;
  int places = 0;
  int directions = 0;
  int units = 0;
  const float* inputs = nullptr;
  const float* weights = nullptr;  // The extras follow them.
  const float* states = nullptr;
  const int* lengths = nullptr;
  Array y;
  Strides input_strides, state_strides, y_strides;
  int length_stride = 0;
};

auto RecurrentKernel(Recurrent::Cell cell) -> void (*)(RecurrentParams);

}  // namespace convlane::cuda
