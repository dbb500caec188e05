// One step of a Recurrent's units, for the host and the device.
#pragma once

#include "kernels/ops/dtype.h"
#include "kernels/ops/primitives/recurrent.h"

namespace convlane {

// The activations as the operation names them. A back end may have faster ones for the usual case.
struct NamedActivations {
  CONVLANE_HOST_DEVICE static float Gate(const Recurrent& op, float x) {
    return Activate(x, op.of_gates);
  }
  CONVLANE_HOST_DEVICE static float Candidate(const Recurrent& op, float x) {
    return Activate(x, op.of_candidate);
  }
  CONVLANE_HOST_DEVICE static float Memory(const Recurrent& op, float x) {
    return Activate(x, op.of_memory);
  }
};

template <Recurrent::Cell kCell, class Activations = NamedActivations>
struct CellStep {
  static constexpr int kGates = Recurrent::GatesOf(kCell);
  static constexpr bool kResetsFirst = kCell == Recurrent::Cell::kGruResetFirst;
  // The gates whose products are of the state itself.
  static constexpr int kGatesOfState = kResetsFirst ? kGates - 1 : kGates;

  Recurrent op;
  int units;
  // Each [gates, units].
  const float* inputs;
  const float* products;
  const float* extras;

  // A GRU's.
  CONVLANE_HOST_DEVICE float Reset(int unit) const { return Gate(unit + units, 1); }

  // Takes the unit's states on by one step. Only an LSTM has a memory.
  CONVLANE_HOST_DEVICE void Advance(int unit, float& state, float& memory) const {
    const int last = unit + (kGates - 1) * units;
    if constexpr (kCell == Recurrent::Cell::kPlain) {
      state = Candidate(inputs[last] + products[last]);
    } else if constexpr (kCell < Recurrent::Cell::kLstm) {
      const float product = products[last] + extras[last];
      const float candidate =
          Candidate(inputs[last] + (kResetsFirst ? product : Reset(unit) * product));
      state = candidate + Gate(unit, 1) * (state - candidate);
    } else {
      const float in = Gate(unit, memory);
      const float kept = kCell == Recurrent::Cell::kLstm ? Gate(unit + 2 * units, memory) : 1 - in;
      memory = kept * memory + in * Candidate(inputs[last] + products[last]);
      state = Gate(unit + units, memory) * Activations::Memory(op, memory);
    }
  }

 private:
  CONVLANE_HOST_DEVICE float Gate(int at, float extra_factor) const {
    const float sum = inputs[at] + products[at] + extras[at] * extra_factor;
    return Activations::Gate(op, Clip(sum, -op.clip, op.clip));
  }
  CONVLANE_HOST_DEVICE float Candidate(float sum) const {
    return Activations::Candidate(op, Clip(sum, -op.clip, op.clip));
  }
};

// Returns `visit.template operator()<cell>()`.
template <class Visitor>
auto VisitCell(Recurrent::Cell cell, Visitor visit) {
  using enum Recurrent::Cell;
  if (cell == kPlain) return visit.template operator()<kPlain>();
  if (cell == kGru) return visit.template operator()<kGru>();
  if (cell == kGruResetFirst) return visit.template operator()<kGruResetFirst>();
  if (cell == kLstm) return visit.template operator()<kLstm>();
  return visit.template operator()<kCoupledLstm>();
}

}  // namespace convlane
