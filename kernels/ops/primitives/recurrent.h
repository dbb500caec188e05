#pragma once

#include <cstdint>
#include <limits>

#include "kernels/ops/activation.h"
#include "kernels/ops/primitive.h"

namespace convlane {

// The steps of ONNX's LSTM, GRU or RNN, on N sequences of T places, in D directions, with H units:
//   inputs FP32 [N, T, D, gates * H], which are already multiplied and have their biases,
//   weights [D, H, gates * H], extras [D, gates * H], states FP32 [N, states, D, H],
//   lengths INT32 [N, 1, 1, 1] -> [N, T + states, D, H]: each place's result, then the last states.
// Weights and extras are FP32 constants. The extras are an LSTM's peepholes, or the biases of a
// GRU's products. Lengths are clamped to [0, T], and places past them give 0.
// Device code includes this file.
struct Recurrent {
  enum Input : uint8_t { kInputs, kWeights, kExtras, kStates, kLengths };
  enum class Cell : uint8_t {
    kPlain,
    kGru,            // Gates: update, reset, candidate. The reset scales the candidate's product,
    kGruResetFirst,  // or else the state before that product.
    kLstm,           // Gates: in, out, forget, candidate. States: result, memory.
    kCoupledLstm,    // It forgets as much as it takes in.
  };
  static constexpr int kMaxUnits = 1024;

  static constexpr int GatesOf(Cell cell) {
    if (cell == Cell::kPlain) return 1;
    return cell < Cell::kLstm ? 3 : 4;
  }
  constexpr int gates() const { return GatesOf(cell); }
  constexpr int states() const { return cell < Cell::kLstm ? 1 : 2; }

  Cell cell = Cell::kLstm;
  bool last_runs_backward = false;  // Of the directions.
  Activation of_gates = {Activation::Kind::kSigmoid};
  Activation of_candidate = {Activation::Kind::kTanh};
  Activation of_memory = {Activation::Kind::kTanh};
  float clip = std::numeric_limits<float>::infinity();  // Bounds what the first two are given.
};

const Rules<Recurrent>& RulesOf(const Recurrent&);

}  // namespace convlane
