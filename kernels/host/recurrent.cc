// Recurrent. A thread takes one direction of one sequence from end to end.
#include <algorithm>
#include <vector>

#include "kernels/host/loops.h"
#include "kernels/host/parallel.h"
#include "kernels/host/vector_math.h"
#include "kernels/ops/primitives/recurrent_cell.h"

namespace convlane::host {
namespace {

// Sigmoid and tanh, in forms that vectorise.
struct UsualActivations {
  static bool AreThoseOf(const Recurrent& op) {
    constexpr Recurrent kUsual;
    return op.of_gates == kUsual.of_gates && op.of_candidate == kUsual.of_candidate &&
           op.of_memory == kUsual.of_memory;
  }

  // The vector exponential is slow where it overflows or underflows.
  static float Exp(float x) { return expf(Clip(x, -87, 87)); }

  static float Gate(const Recurrent&, float x) { return 1 / (1 + Exp(-x)); }
  static float Memory(const Recurrent& op, float x) { return Candidate(op, x); }
  static float Candidate(const Recurrent&, float x) {
    // Near 0 the difference would cancel, so the series takes its place.
    const float square = x * x;
    const float series =
        x * (1 + square * (-1.0F / 3 + square * (2.0F / 15 - square * (17.0F / 315))));
    const float difference = 1 - 2 / (1 + Exp(2 * x));
    return square < 0.04F ? series : difference;
  }
};

// products = x * weights, for `count` columns of weights that have `width` in a row.
void Multiply(std::span<const float> x, const float* weights, int width, int count,
              float* products) {
  std::fill_n(products, count, 0);
  size_t row = 0;
  for (; row + 4 <= x.size(); row += 4, weights += 4 * width) {
    const float a = x[row], b = x[row + 1], c = x[row + 2], d = x[row + 3];
#pragma omp simd
    for (int i = 0; i < count; ++i) {
      products[i] += a * weights[i] + b * weights[width + i] + c * weights[2 * width + i] +
                     d * weights[3 * width + i];
    }
  }
  for (; row < x.size(); ++row, weights += width) {
#pragma omp simd
    for (int i = 0; i < count; ++i) products[i] += x[row] * weights[i];
  }
}

Tensor DenseCopy(const Array& array) {
  Tensor tensor(array.view.type());
  CopyArray(Array::Of(tensor), array);
  return tensor;
}

class Sequences {
 public:
  Sequences(const Recurrent& op, Arrays inputs, Tensor& results)
      : op_(op),
        inputs_(DenseCopy(inputs[Recurrent::kInputs])),
        states_(DenseCopy(inputs[Recurrent::kStates])),
        lengths_(DenseCopy(inputs[Recurrent::kLengths])),
        weights_(inputs[Recurrent::kWeights].data<float>()),
        extras_(inputs[Recurrent::kExtras].data<float>()),
        results_(results.mutable_values<float>().data()),
        places_(inputs_.shape()[1]),
        directions_(inputs_.shape()[2]),
        units_(static_cast<int>(states_.shape()[3])) {}

  template <class Step>
  [[gnu::flatten]] void Run(int64_t sequence, int64_t direction) const {
    const int units = units_;
    const int width = Step::kGates * units;
    // Of a row in [sequences, count, directions, row].
    const auto row = [&](int64_t count, int64_t index) {
      return (sequence * count + index) * directions_ + direction;
    };
    const auto result = [&](int64_t place) {
      return results_ + row(places_ + op_.states(), place) * units;
    };
    std::vector<float> scratch(3 * units + width);
    float* const state = scratch.data();
    float* const memory = state + units;
    float* const reset_state = memory + units;
    float* const products = reset_state + units;
    for (int i = 0; i < op_.states(); ++i) {
      std::copy_n(&states_.values<float>()[row(op_.states(), i) * units], units, state + i * units);
    }

    const float* weights = weights_ + direction * units * width;
    const int64_t length = std::clamp<int64_t>(lengths_.values<int32_t>()[sequence], 0, places_);
    const bool backward = op_.last_runs_backward && direction + 1 == directions_;
    for (int64_t done = 0; done < length; ++done) {
      const int64_t place = backward ? length - 1 - done : done;
      const Step step = {op_, units, &inputs_.values<float>()[row(places_, place) * width],
                         products, extras_ + direction * width};
      Multiply({state, memory}, weights, width, Step::kGatesOfState * units, products);
      if constexpr (Step::kResetsFirst) {
#pragma omp simd
        for (int i = 0; i < units; ++i) reset_state[i] = step.Reset(i) * state[i];
        Multiply({reset_state, products}, weights + width - units, width, units,
                 products + width - units);
      }
#pragma omp simd
      for (int i = 0; i < units; ++i) step.Advance(i, state[i], memory[i]);
      std::copy_n(state, units, result(place));
    }
    for (int64_t place = length; place < places_; ++place) std::fill_n(result(place), units, 0);
    for (int i = 0; i < op_.states(); ++i)
      std::copy_n(state + i * units, units, result(places_ + i));
  }

 private:
  Recurrent op_;
  Tensor inputs_;
  Tensor states_;
  Tensor lengths_;
  const float* weights_;
  const float* extras_;
  float* results_;
  int64_t places_;
  int64_t directions_;
  int units_;
};

}  // namespace

void Compute(const Recurrent& op, Arrays inputs, Arrays outputs) {
  Tensor results(outputs[0].view.type().WithDType(DType::kFloat32));
  const Sequences sequences(op, inputs, results);
  const int64_t directions = results.shape()[2];
  const auto run = VisitCell(op.cell, [&]<Recurrent::Cell kCell>() {
    return UsualActivations::AreThoseOf(op) ? &Sequences::Run<CellStep<kCell, UsualActivations>>
                                            : &Sequences::Run<CellStep<kCell>>;
  });
  const FlushSubnormals flush;
  ParallelFor(results.shape()[0] * directions, results.type().elements() * results.shape()[3],
              [&](int64_t begin, int64_t end) {
                for (int64_t i = begin; i < end; ++i)
                  (sequences.*run)(i / directions, i % directions);
              });
  CopyArray(outputs[0], Array::Of(results));
}

}  // namespace convlane::host
