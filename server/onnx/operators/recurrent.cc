// LSTM, GRU and RNN: one product for the inputs of all steps, and then the Recurrent primitive.
#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "server/onnx/operator.h"

namespace convlane::onnx {
namespace {

using enum Function;
using Cell = Recurrent::Cell;

enum Input : uint8_t { kWeights = 1, kRecurrence, kBias, kLengths, kFirstState, kPeepholes = 7 };

// For all directions. Those that take an alpha or a beta use up those lists in order.
absl::StatusOr<std::vector<Activation>> ActivationsOf(const Call& call,
                                                      const std::vector<std::string>& names) {
  using enum Activation::Kind;
  const auto taker = [&](std::string_view name) {
    return
        [values = call.Find<std::vector<float>>(name), used = size_t{0}](float fallback) mutable {
          return values && used < values->size() ? (*values)[used++] : fallback;
        };
  };
  auto alpha = taker("activation_alpha");
  auto beta = taker("activation_beta");
  std::vector<Activation> activations;
  for (const std::string& given : names) {
    const std::string name = absl::AsciiStrToLower(given);
    if (name == "hardsigmoid") {
      activations.push_back({kHardSigmoid, alpha(0.2F), beta(0.5F)});
    } else if (name == "leakyrelu") {
      activations.push_back({kLeakyRelu, alpha(0.01F)});
    } else if (name == "relu" || name == "sigmoid" || name == "tanh") {
      activations.push_back({name == "relu" ? kRelu : name == "tanh" ? kTanh : kSigmoid});
    } else {
      return Unsupported("the activation ", Quoted(given),
                         " is not supported, only HardSigmoid, LeakyRelu, Relu, Sigmoid, Tanh");
    }
  }
  return activations;
}

absl::Status SetActivations(const Call& call, int64_t directions, Recurrent& op) {
  const auto* names = call.Find<std::vector<std::string>>("activations");
  if (names == nullptr || names->empty()) return absl::OkStatus();
  std::vector<Activation*> slots = {&op.of_candidate};
  if (op.gates() > 1) slots.insert(slots.begin(), &op.of_gates);
  if (op.states() > 1) slots.push_back(&op.of_memory);
  const int64_t each = std::ssize(slots);
  if (std::ssize(*names) != each * directions) {
    return Invalid("activations has ", names->size(), " values; it must have ", each * directions);
  }
  ASSIGN_OR_RETURN(const std::vector<Activation> given, ActivationsOf(call, *names));
  if (!std::equal(given.begin() + each, given.end(), given.begin())) {
    return Unsupported("the two directions' activations differ; export a node for each");
  }
  for (int64_t i = 0; i < each; ++i) *slots[i] = given[i];
  return absl::OkStatus();
}

struct Sizes {
  bool batch_first = false;
  int64_t sequences = 0;
  int64_t places = 0;
  int64_t directions = 0;
  int64_t units = 0;
  int64_t width = 0;  // Of all the gates.
};

absl::StatusOr<Sizes> SizesOf(const Call& call, int gates) {
  const Dims x = call.shape(call.input());
  const Dims recurrence = call.shape(call.input(kRecurrence));
  if (x.size() != 3 || Product(x) == 0 || recurrence.size() != 3 || Product(recurrence) == 0) {
    return Invalid("X is ", ToString(x), " and R is ", ToString(recurrence),
                   "; they must have 3 axes, none empty");
  }
  const bool batch_first = call.Int("layout") != 0;
  const int64_t sequences = x[batch_first ? 0 : 1];
  const int64_t directions = call.String("direction") == "bidirectional" ? 2 : 1;
  const int64_t units = recurrence[2];
  const int64_t width = gates * units;
  if (call.Int("hidden_size", units) != units) {
    return Invalid("hidden_size is ", call.Int("hidden_size"), "; R is ", ToString(recurrence));
  }
  const Dims state =
      batch_first ? Dims{sequences, directions, units} : Dims{directions, sequences, units};
  const Dims shapes[] = {x,
                         {directions, width, x[2]},
                         {directions, width, units},
                         {directions, 2 * width},
                         {sequences},
                         state,
                         state,
                         {directions, 3 * units}};
  for (int input = 0; input < std::ssize(shapes); ++input) {
    RETURN_IF_ERROR(call.CheckShape(input, shapes[input]));
  }
  return Sizes{batch_first, sequences, x[batch_first ? 1 : 0], directions, units, width};
}

// An optional input in FP32, or zeros.
Result WideOrZero(Call& call, int index, const Dims& shape) {
  return call.has_input(index) ? call.Convert(call.input(index), DType::kFloat32)
                               : call.Filled(DType::kFloat32, shape, 0);
}

// To or from the node's layout, for the input and the states.
Result Swapped(Call& call, const Sizes& sizes, const Result& x) {
  return sizes.batch_first ? x : call.Transpose(x, {1, 0, 2});
}

Result Projected(Call& call, const Sizes& sizes, const Result& bias) {
  const int64_t columns = sizes.directions * sizes.width;
  const Result weights = call.Reshape(call.input(kWeights), {columns, call.dim(call.input(), 2)});
  const Result product =
      call.Nested("MatMul", {Swapped(call, sizes, call.input()), call.Transpose(weights, {1, 0})});
  const Result sum =
      call.Convert(call.Map(kAdd, {product, call.Reshape(bias, {columns})}), DType::kFloat32);
  return call.Reshape(sum, {sizes.sequences, sizes.places, sizes.directions, sizes.width});
}

Result FirstStates(Call& call, const Sizes& sizes, int count) {
  const Dims shape = {sizes.sequences, 1, sizes.directions, sizes.units};
  std::vector<Result> states;
  for (int input = kFirstState; input < kFirstState + count; ++input) {
    const Result state = WideOrZero(call, input, shape);
    states.push_back(call.has_input(input) ? call.Reshape(Swapped(call, sizes, state), shape)
                                           : state);
  }
  return call.Concat(states, 1);
}

Result Lengths(Call& call, const Sizes& sizes) {
  const Dims shape = {sizes.sequences, 1, 1, 1};
  const auto most = static_cast<double>(sizes.places);
  if (!call.has_input(kLengths)) return call.Filled(DType::kInt32, shape, most);
  ASSIGN_OR_RETURN(const Value lengths, call.Convert(call.input(kLengths), DType::kInt32));
  call.guards().RequireWithin(
      lengths, 0, sizes.places,
      absl::StrCat("a sequence's length is out of range; it must be from 0 to ", sizes.places));
  return call.Reshape(lengths, shape);
}

Result Layer(Call& call, Cell cell) {
  Recurrent op = {.cell = cell,
                  .last_runs_backward = call.String("direction", "forward") != "forward"};
  op.clip = call.Float("clip", op.clip);
  ASSIGN_OR_RETURN(const Sizes sizes, SizesOf(call, op.gates()));
  RETURN_IF_ERROR(SetActivations(call, sizes.directions, op));

  const Result biases = WideOrZero(call, kBias, {sizes.directions, 2 * sizes.width});
  Result bias = call.Slice(biases, 1, 0, sizes.width);
  Result extras = call.Slice(biases, 1, sizes.width, sizes.width);
  if (cell != Cell::kGru && cell != Cell::kGruResetFirst) {
    bias = call.Map(kAdd, {bias, extras});
    extras =
        call.Concat({WideOrZero(call, kPeepholes, {sizes.directions, sizes.width - sizes.units}),
                     call.Filled(DType::kFloat32, {sizes.directions, sizes.units}, 0)},
                    1);
  }
  const Result all =
      call.Convert(call.Apply(op, {Projected(call, sizes, bias),
                                   call.Transpose(call.input(kRecurrence), {0, 2, 1}), extras,
                                   FirstStates(call, sizes, op.states()), Lengths(call, sizes)}),
                   call.dtype(call.input()));

  for (int i = 0; i < op.states(); ++i) {
    const Result last = call.Slice(all, 1, sizes.places + i, 1);
    call.SetOutput(
        1 + i,
        Swapped(call, sizes, call.Reshape(last, {sizes.sequences, sizes.directions, sizes.units})));
  }
  const Result results = call.Slice(all, 1, 0, sizes.places);
  return sizes.batch_first ? results : call.Transpose(results, {1, 2, 0, 3});
}

Result Gru(Call& call) {
  return Layer(call, call.Int("linear_before_reset") != 0 ? Cell::kGru : Cell::kGruResetFirst);
}
Result Lstm(Call& call) {
  return Layer(call, call.Int("input_forget") != 0 ? Cell::kCoupledLstm : Cell::kLstm);
}
Result Rnn(Call& call) { return Layer(call, Cell::kPlain); }

#define RECURRENT_ATTRIBUTES                                                       \
  "activation_alpha:floats activation_beta:floats activations:strings clip:float " \
  "direction:forward|reverse|bidirectional hidden_size:int layout:0|1 "

constexpr Operator kOperators[] = {
    {"GRU", Gru, "xxw|wxx", RECURRENT_ATTRIBUTES "linear_before_reset:int", 2},
    {"LSTM", Lstm, "xxw|xxxxw", RECURRENT_ATTRIBUTES "input_forget:int", 3},
    {"RNN", Rnn, "xxw|xxx", RECURRENT_ATTRIBUTES, 2},
};

}  // namespace

std::span<const Operator> RecurrentOperators() { return kOperators; }

}  // namespace convlane::onnx
