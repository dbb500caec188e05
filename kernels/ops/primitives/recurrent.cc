#include "kernels/ops/primitives/recurrent.h"

#include <array>

#include "absl/status/status_macros.h"
#include "kernels/ops/checks.h"
#include "kernels/ops/describe.h"
#include "kernels/ops/errors.h"
#include "kernels/ops/key.h"
#include "kernels/ops/rules.h"

namespace convlane {
namespace {

Results Check(const Recurrent& op, Inputs inputs, Wanted wanted) {
  RETURN_IF_ERROR(CheckCount(inputs, 5));
  for (const Activation& each : {op.of_gates, op.of_candidate, op.of_memory}) {
    RETURN_IF_ERROR(CheckActivation(each));
  }
  if (!(op.clip > 0)) return Invalid("clip is ", op.clip, "; it must be above 0");
  const TensorType& x = inputs[Recurrent::kInputs];
  RETURN_IF_ERROR(CheckRank("the inputs", x, 4));
  const int64_t sequences = x.dim(0);
  const int64_t directions = x.dim(2);
  const int64_t units = x.dim(3) / op.gates();
  const int64_t width = units * op.gates();
  RETURN_IF_ERROR(CheckRange("the number of directions", directions, 1, 2));
  RETURN_IF_ERROR(CheckRange("the hidden size", units, 1, Recurrent::kMaxUnits));
  constexpr std::array kNames = {"the inputs", "the weights", "the extras", "the states",
                                 "the lengths"};
  const Dims shapes[] = {{sequences, x.dim(1), directions, width},
                         {directions, units, width},
                         {directions, width},
                         {sequences, op.states(), directions, units},
                         {sequences, 1, 1, 1}};
  for (int i = 0; i < std::ssize(inputs); ++i) {
    RETURN_IF_ERROR(CheckShape(kNames[i], inputs[i], shapes[i]));
    RETURN_IF_ERROR(CheckDType(kNames[i], inputs[i].dtype(),
                               {i == Recurrent::kLengths ? DType::kInt32 : DType::kFloat32}));
  }
  return FloatResult(inputs.first(1), wanted,
                     {sequences, x.dim(1) + op.states(), directions, units});
}

Traits Declare(const Recurrent&) {
  using enum InputRole;
  return {Batching::kImages,
          ResultRange::kMayGrow,
          Arrangement::kRows,
          {{kExact}, {kWeights}, {kWeights}, {kExact}, {kValues}}};
}

int64_t Count(const Recurrent&, Inputs inputs) {
  return Times(inputs[Recurrent::kInputs].elements(), 2 * inputs[Recurrent::kWeights].dim(1));
}

std::string Describe(const Recurrent& op) {
  return NameOf(op.cell, std::array{"rnn", "gru", "gru reset first", "lstm", "coupled lstm"});
}

void AppendFields(const Recurrent& op, std::string& key) {
  const auto& [cell, last_runs_backward, of_gates, of_candidate, of_memory, clip] = op;
  AppendToKey(key, cell, last_runs_backward, clip);
  for (const auto& [kind, alpha, beta] : {of_gates, of_candidate, of_memory}) {
    AppendToKey(key, kind, alpha, beta);
  }
}

}  // namespace

const Rules<Recurrent>& RulesOf(const Recurrent&) {
  static constexpr Rules<Recurrent> kRules = {.check = Check,
                                              .traits = Declare,
                                              .operations = Count,
                                              .describe = Describe,
                                              .append_key = AppendFields,
                                              .shift_axes = NoAxisFields<Recurrent>};
  return kRules;
}

}  // namespace convlane
