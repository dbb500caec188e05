// Recurrent, by ONNX's equations. Each state carries its error into the next step.
#include <algorithm>
#include <utility>

#include "tests/oracle/evaluation.h"

namespace convlane::oracle {
namespace {

using Vector = std::vector<Estimate>;

// Errors from different terms are independent, so they add up as a root of squares.
Estimate operator+(Estimate a, Estimate b) {
  const double sum = a.value + b.value;
  return {sum, std::hypot(a.tolerance, b.tolerance, kFloatRounding * sum)};
}
Estimate operator*(Estimate a, Estimate b) {
  const double product = a.value * b.value;
  return {product,
          std::hypot(a.tolerance * b.value, b.tolerance * a.value, kFloatRounding * product)};
}
Estimate OneMinus(Estimate x) { return {1 - x.value, x.tolerance + kFloatRounding}; }

// With the function's own slope: its steepest, taken at every step, would soon allow anything.
Estimate Squashed(Estimate x, const Activation& activation, double clip) {
  const auto at = [&](double value) {
    return Activated({std::clamp(value, -clip, clip)}, activation);
  };
  Estimate y = at(x.value);
  y.tolerance += std::max(at(x.value + x.tolerance).value - y.value,
                          y.value - at(x.value - x.tolerance).value);
  return y;
}

class Sequence {
 public:
  Sequence(const Recurrent& op, const Evaluation& step, int64_t sequence, int64_t direction)
      : op_(op),
        step_(step),
        sequence_(sequence),
        direction_(direction),
        units_(step.output().shape[3]) {
    for (int64_t i = 0; i < op.states() * units_; ++i) {
      states_[i / units_].push_back(
          step.inputs[Recurrent::kStates].At(Index{sequence, i / units_, direction, i % units_}));
    }
  }

  const Vector& state(int which) const { return states_[which]; }

  void Advance(int64_t place) {
    using enum Recurrent::Cell;
    place_ = place;
    const Vector before = states_[0];
    Vector reset = before;
    for (int64_t i = 0; op_.cell == kGruResetFirst && i < units_; ++i)
      reset[i] = reset[i] * Gate(1, i, before, {1});
    for (int64_t i = 0; i < units_; ++i) {
      if (op_.cell == kPlain) {
        states_[0][i] = Candidate(Input(0, i) + Product(0, i, before));
      } else if (op_.cell == kGru || op_.cell == kGruResetFirst) {
        const Estimate update = Gate(0, i, before, {1});
        Estimate product = Product(2, i, reset) + Extra(2, i);
        if (op_.cell == kGru) product = product * Gate(1, i, before, {1});
        states_[0][i] = OneMinus(update) * Candidate(Input(2, i) + product) + update * before[i];
      } else {
        Estimate& memory = states_[1][i];
        const Estimate in = Gate(0, i, before, memory);
        const Estimate forget =
            op_.cell == kCoupledLstm ? OneMinus(in) : Gate(2, i, before, memory);
        memory = forget * memory + in * Candidate(Input(3, i) + Product(3, i, before));
        states_[0][i] = Gate(1, i, before, memory) * Squashed(memory, op_.of_memory, INFINITY);
      }
    }
  }

 private:
  Estimate Input(int gate, int64_t unit) const {
    return step_.inputs[Recurrent::kInputs].At(
        Index{sequence_, place_, direction_, gate * units_ + unit});
  }
  Estimate Extra(int gate, int64_t unit) const {
    return step_.inputs[Recurrent::kExtras].At(Index{direction_, gate * units_ + unit});
  }
  Estimate Product(int gate, int64_t unit, const Vector& x) const {
    double sum = 0;
    double squares = 0;
    double errors = 0;
    for (int64_t i = 0; i < units_; ++i) {
      const double weight =
          step_.inputs[Recurrent::kWeights].At(Index{direction_, i, gate * units_ + unit}).value;
      sum += weight * x[i].value;
      squares += std::pow(weight * x[i].value, 2);
      errors += std::pow(weight * x[i].tolerance, 2);
    }
    return {sum, std::hypot(std::sqrt(errors), SumError(units_) * std::sqrt(squares + sum * sum))};
  }
  Estimate Gate(int gate, int64_t unit, const Vector& state, Estimate extra_factor) const {
    return Squashed(
        Input(gate, unit) + Product(gate, unit, state) + Extra(gate, unit) * extra_factor,
        op_.of_gates, op_.clip);
  }
  Estimate Candidate(Estimate sum) const { return Squashed(sum, op_.of_candidate, op_.clip); }

  const Recurrent& op_;
  const Evaluation& step_;
  int64_t sequence_;
  int64_t direction_;
  int64_t units_;
  int64_t place_ = 0;
  Vector states_[2];
};

}  // namespace

void Evaluate(const Recurrent& op, Evaluation& step) {
  const Dims& shape = step.inputs[Recurrent::kInputs].view.shape;
  ForEachIndex({shape[0], shape[2]}, 1, [&](const Index& index) {
    const auto emit = [&](int64_t place, const Vector& values) {
      for (int64_t i = 0; i < std::ssize(values); ++i)
        step.Emit({index[0], place, index[1], i}, values[i]);
    };
    const double length = step.inputs[Recurrent::kLengths].At(Index{index[0]}).value;
    const bool backward = op.last_runs_backward && index[1] == shape[2] - 1;
    Sequence sequence(op, step, index[0], index[1]);
    for (int64_t i = 0; i < shape[1]; ++i) {
      const int64_t place = backward ? shape[1] - 1 - i : i;
      const bool runs = static_cast<double>(place) < length;
      if (runs) sequence.Advance(place);
      emit(place, runs ? sequence.state(0) : Vector(sequence.state(0).size()));
    }
    for (int i = 0; i < op.states(); ++i) emit(shape[1] + i, sequence.state(i));
  });
}

}  // namespace convlane::oracle
