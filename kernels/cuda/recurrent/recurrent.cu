// All the steps of a recurrent layer in one launch, in FP32.
// Tile:   a block takes one direction of one sequence, with a thread for each column of the gates.
// Path:   the states stay in shared memory; each step reads the weights again, through the caches.
// Limits: 1,024 units, which fit 48 KiB of shared memory.
#include "kernels/cuda/common/elements.cuh"
#include "kernels/cuda/recurrent/recurrent.h"
#include "kernels/ops/primitives/recurrent_cell.h"

namespace convlane::cuda {
namespace {

static_assert(RecurrentParams{.units = Recurrent::kMaxUnits}.shared_bytes() <= 48 << 10);

__device__ __forceinline__ float Dot(const float* x, const float* column, int units, int width) {
  float sum = 0;
#pragma unroll 16
  for (int i = 0; i < units; ++i) sum += x[i] * column[i * width];
  return sum;
}

// Gives each thread the same items every time.
template <class Visitor>
__device__ __forceinline__ void ForEachOwn(int count, Visitor visit) {
  for (int i = threadIdx.x; i < count; i += blockDim.x) visit(i);
}

template <Recurrent::Cell kCell>
__global__ void __launch_bounds__(RecurrentParams::kMaxThreads)
    Recur(const __grid_constant__ RecurrentParams p) {
  using Step = CellStep<kCell>;
  extern __shared__ float shared_floats[];
  const int units = p.units;
  const int width = Step::kGates * units;
  float* const state = shared_floats;
  float* const memory = state + units;
  float* const reset_state = memory + units;
  float* const inputs = reset_state + units;
  float* const products = inputs + width;
  const int sequence = blockIdx.x / p.directions;
  const int direction = blockIdx.x % p.directions;
  const bool backward = p.op.last_runs_backward && direction + 1 == p.directions;
  const float* weights = p.weights + direction * units * width;
  const Step step = {p.op, units, inputs, products,
                     p.weights + (p.directions * units + direction) * width};
  const auto store = [&](int place, int unit, float value) {
    StoreFloats<1>(p.y, p.y_strides.At(sequence, place, direction, unit), {value});
  };

  AwaitInputs();
  const int length = min(max(p.lengths[int64_t{sequence} * p.length_stride], 0), p.places);
  ForEachOwn(p.op.states() * units, [&](int i) {
    state[i] = p.states[p.state_strides.At(sequence, i / units, direction, i % units)];
  });
  __syncthreads();
  for (int done = 0; done < length; ++done) {
    const int place = backward ? length - 1 - done : done;
    ForEachOwn(width, [&](int column) {
      const float input = p.inputs[p.input_strides.At(sequence, place, direction, column)];
      if (column < Step::kGatesOfState * units)
        products[column] = Dot(state, weights + column, units, width);
      inputs[column] = input;
    });
    __syncthreads();  // The products are whole, and the old state has been read.
    if constexpr (Step::kResetsFirst) {
      ForEachOwn(units, [&](int unit) { reset_state[unit] = step.Reset(unit) * state[unit]; });
      __syncthreads();
      ForEachOwn(units, [&](int unit) {
        const int column = width - units + unit;
        products[column] = Dot(reset_state, weights + column, units, width);
      });
    }
    ForEachOwn(units, [&](int unit) {
      step.Advance(unit, state[unit], memory[unit]);
      store(place, unit, state[unit]);
    });
    __syncthreads();  // The new state is whole, and the products have been read.
  }
  for (int place = length; place < p.places; ++place) {
    ForEachOwn(units, [&](int unit) { store(place, unit, 0); });
  }
  ForEachOwn(p.op.states() * units,
             [&](int i) { store(p.places + i / units, i % units, state[i]); });
}

// nvcc does not take a lambda with only this template parameter.
struct KernelFor {
  template <Recurrent::Cell kCell>
  auto operator()() const -> void (*)(RecurrentParams) {
    return Recur<kCell>;
  }
};

}  // namespace

auto RecurrentKernel(Recurrent::Cell cell) -> void (*)(RecurrentParams) {
  return VisitCell(cell, KernelFor());
}

}  // namespace convlane::cuda
