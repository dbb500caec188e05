// LSTM, GRU and RNN, unrolled. The inputs of all steps are multiplied at once; then each step takes
// both directions together, with its state as [directions, batch, hidden].
#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/match.h"
#include "server/onnx/limits.h"
#include "server/onnx/operator.h"

namespace convlane::onnx {
namespace {

using enum Function;

enum Input : uint8_t { kWeights = 1, kRecurrence, kBias, kLengths, kFirstState, kPeepholes = 7 };

struct Squash {
  std::string_view op;
  std::optional<float> alpha;
  std::optional<float> beta;

  bool operator==(const Squash&) const = default;
};

// The functions of one direction. Those that take an alpha or a beta use up those lists in order.
absl::StatusOr<std::vector<Squash>> SquashesOf(const Call& call, std::vector<Squash> defaults,
                                               int64_t directions) {
  constexpr std::array<std::string_view, 9> kNames = {"HardSigmoid",     "Elu",      "LeakyRelu",
                                                      "ThresholdedRelu", "Relu",     "Sigmoid",
                                                      "Softplus",        "Softsign", "Tanh"};
  constexpr int kWithAlpha = 4;
  const auto* names = call.Find<std::vector<std::string>>("activations");
  if (names == nullptr || names->empty()) return defaults;
  const int64_t each = std::ssize(defaults);
  if (std::ssize(*names) != each * directions) {
    return Invalid("activations has ", names->size(), " values; it must have ", each * directions);
  }
  const auto take = [&](std::string_view name, size_t& used) -> std::optional<float> {
    const auto* values = call.Find<std::vector<float>>(name);
    return values && used < values->size() ? std::optional((*values)[used++]) : std::nullopt;
  };
  size_t alphas = 0;
  size_t betas = 0;
  std::vector<Squash> squashes;
  for (const std::string& name : *names) {
    const auto known = std::ranges::find_if(
        kNames, [&](std::string_view op) { return absl::EqualsIgnoreCase(op, name); });
    if (known == kNames.end())
      return Unsupported("the activation ", Quoted(name), " is not supported");
    Squash& squash = squashes.emplace_back(*known);
    if (known < kNames.begin() + kWithAlpha) squash.alpha = take("activation_alpha", alphas);
    if (known == kNames.begin()) squash.beta = take("activation_beta", betas);
  }
  if (!std::equal(squashes.begin() + each, squashes.end(), squashes.begin())) {
    return Unsupported("the two directions' activations differ; export a node for each");
  }
  squashes.resize(each);
  return squashes;
}

// What the three operators share.
class Layer {
 public:
  using States = std::vector<Result>;  // The first is the step's result.

  static absl::StatusOr<Layer> Make(Call& call, int64_t gates, std::vector<Squash> defaults) {
    Layer layer(call, gates);
    RETURN_IF_ERROR(layer.CheckShapes());
    ASSIGN_OR_RETURN(layer.squashes_, SquashesOf(call, std::move(defaults), layer.directions_));
    return layer;
  }

  // `count` gates from `first` on, of a tensor that has all along its last axis.
  Result Gates(const Result& all, int64_t first, int64_t count = 1) {
    return call_.Slice(all, 2, first * hidden_, count * hidden_);
  }
  // [directions, hidden, gates * hidden]
  Result Recurrence() { return call_.Transpose(call_.input(kRecurrence), {0, 2, 1}); }
  // The input's biases (0) or the state's (1): [directions, 1, gates * hidden].
  Result Bias(int which) {
    if (!call_.has_input(kBias)) return call_.Filled(DType::kFloat32, {directions_, 1, width()}, 0);
    const Result wide = call_.Convert(call_.input(kBias), DType::kFloat32);
    return call_.Slice(call_.Reshape(wide, {directions_, 2, width()}), 1, which, 1);
  }
  Result Peepholes() {
    return call_.Reshape(call_.input(kPeepholes), {directions_, 1, 3 * hidden_});
  }

  Result Squashed(int function, const Result& x) {
    const Squash& squash = squashes_[function];
    Attributes attributes;
    if (squash.alpha) attributes["alpha"] = *squash.alpha;
    if (squash.beta) attributes["beta"] = *squash.beta;
    return call_.Nested(squash.op, {x}, std::move(attributes));
  }
  Result Gate(int function, const Result& sum) {
    const float* limit = call_.Find<float>("clip");
    return Squashed(function,
                    limit ? call_.Activate(sum, {Activation::Kind::kClip, -*limit, *limit}) : sum);
  }

  // `step` takes the states and that step's share of the gates, with `bias` added to it.
  Result Unroll(int state_count, const Result& bias,
                absl::FunctionRef<States(const States&, const Result&)> step) {
    const Dims shape = {directions_, batch_, hidden_};
    States states;
    for (int input = kFirstState; input < kFirstState + state_count; ++input) {
      states.push_back(call_.has_input(input) ? InLayout(call_.input(input))
                                              : call_.Filled(dtype(), shape, 0));
    }
    const Result inputs = InOrder(Projected(bias));
    const Result running = call_.has_input(kLengths) ? Running() : Result();
    std::vector<Result> results;
    const int first_value = call_.graph().value_count();
    for (int64_t time = 0; time < steps_; ++time) {
      const auto now = [&](const Result& all, int64_t size) {
        return call_.Reshape(call_.Slice(all, 0, time, 1), {directions_, batch_, size});
      };
      States next = step(states, now(inputs, width()));
      Result result = next[0];
      if (call_.has_input(kLengths)) {
        const Result runs = now(running, 1);
        result = call_.Map(kWhere, {runs, result, call_.Scalar(0)});
        for (int i = 0; i < state_count; ++i)
          next[i] = call_.Map(kWhere, {runs, next[i], states[i]});
      }
      RETURN_IF_ERROR(result.status());
      if (call_.graph().value_count() - first_value > kMaxValues) {
        return Invalid("its ", steps_, " steps need more tensors than the limit, ", kMaxValues,
                       "; send shorter sequences");
      }
      results.push_back(call_.Reshape(result, Joined({{1}, shape})));
      states = std::move(next);
    }
    for (int i = 0; i < state_count; ++i)
      call_.SetOutput(1 + i, call_.Convert(InLayout(states[i]), dtype()));
    const Result all = call_.Convert(InOrder(call_.Concat(results, 0)), dtype());
    return batch_first_ ? call_.Transpose(all, {2, 0, 1, 3}) : all;
  }

 private:
  Layer(Call& call, int64_t gates)
      : call_(call),
        gates_(gates),
        directions_(call.String("direction") == "bidirectional" ? 2 : 1),
        batch_first_(call.Int("layout") != 0) {}

  int64_t width() const { return gates_ * hidden_; }
  DType dtype() const { return call_.dtype(call_.input()); }
  Result InLayout(const Result& x) { return batch_first_ ? call_.Transpose(x, {1, 0, 2}) : x; }

  absl::Status CheckShapes() {
    const Dims x = call_.shape(call_.input());
    const Dims recurrence = call_.shape(call_.input(kRecurrence));
    if (x.size() != 3 || Product(x) == 0 || recurrence.size() != 3 || Product(recurrence) == 0) {
      return Invalid("X is ", ToString(x), " and R is ", ToString(recurrence),
                     "; they must have 3 axes, none empty");
    }
    steps_ = x[batch_first_ ? 1 : 0];
    batch_ = x[batch_first_ ? 0 : 1];
    hidden_ = recurrence[2];
    if (call_.Int("hidden_size", hidden_) != hidden_) {
      return Invalid("hidden_size is ", call_.Int("hidden_size"), "; R is ", ToString(recurrence));
    }
    const Dims state =
        batch_first_ ? Dims{batch_, directions_, hidden_} : Dims{directions_, batch_, hidden_};
    const Dims shapes[] = {x,
                           {directions_, width(), x[2]},
                           {directions_, width(), hidden_},
                           {directions_, 2 * width()},
                           {batch_},
                           state,
                           state,
                           {directions_, 3 * hidden_}};
    for (int input = 0; input < std::ssize(shapes); ++input) {
      RETURN_IF_ERROR(call_.CheckShape(input, shapes[input]));
    }
    return absl::OkStatus();
  }

  // [steps, directions, batch, gates * hidden]
  Result Projected(const Result& bias) {
    const int64_t features = call_.dim(call_.input(), 2);
    const Result weights = call_.Reshape(call_.input(kWeights), {directions_ * width(), features});
    const Result product =
        call_.Nested("MatMul", {InLayout(call_.input()), call_.Transpose(weights, {1, 0})});
    const Result sum = call_.Map(kAdd, {product, call_.Reshape(bias, {directions_ * width()})});
    return call_.Transpose(call_.Reshape(sum, {steps_, batch_, directions_, width()}),
                           {0, 2, 1, 3});
  }

  // Takes [steps, directions, ...] from the order of time to that of computing, or back.
  Result InOrder(const Result& x) {
    if (call_.String("direction", "forward") == "forward") return x;
    const Result backward =
        call_.Slice(call_.Slice(x, 1, directions_ - 1, 1), 0, steps_ - 1, steps_, -1);
    return call_.Concat({call_.Slice(x, 1, 0, directions_ - 1), backward}, 1);
  }

  // Whether a step lies within its sequence: [steps, directions, batch, 1].
  Result Running() {
    ASSIGN_OR_RETURN(
        const Value lengths,
        call_.Reshape(call_.Convert(call_.input(kLengths), DType::kInt32), {batch_, 1}));
    if (!call_.guards().BoundsOf(lengths).Within(0, steps_)) {
      call_.guards().Forbid(
          [lengths, most = static_cast<double>(steps_)](Builder& builder) {
            return builder.Map(
                kOr, {builder.Map(kLess, {lengths, builder.Scalar(0, DType::kInt32)}),
                      builder.Map(kLess, {builder.Scalar(most, DType::kInt32), lengths})});
          },
          absl::StrCat("a sequence's length is out of range; it must be from 0 to ", steps_));
    }
    const Result times =
        call_.Broadcast(call_.Positions({steps_, 1, 1, 1}), {steps_, directions_, 1, 1});
    return call_.Map(kLess, {InOrder(times), lengths});
  }

  Call& call_;
  int64_t gates_;
  int64_t directions_;
  bool batch_first_;
  int64_t steps_ = 0;
  int64_t batch_ = 0;
  int64_t hidden_ = 0;
  std::vector<Squash> squashes_;
};

using States = Layer::States;

Result Lstm(Call& call) {
  enum : uint8_t { kIn, kOut, kForget, kCell, kGates };
  ASSIGN_OR_RETURN(Layer layer, Layer::Make(call, kGates, {{"Sigmoid"}, {"Tanh"}, {"Tanh"}}));
  const Result recurrence = layer.Recurrence();
  const Result bias = call.Map(kAdd, {layer.Bias(0), layer.Bias(1)});
  return layer.Unroll(2, bias, [&](const States& states, const Result& inputs) -> States {
    const Result product = call.Apply(MatMul{}, {states[0], recurrence});
    const auto sum = [&](int first, int count) {
      return call.Map(kAdd,
                      {layer.Gates(product, first, count), layer.Gates(inputs, first, count)});
    };
    const bool peeps = call.has_input(kPeepholes);
    const Result three = peeps ? Result() : layer.Gate(0, sum(kIn, 3));
    const auto gate = [&](int which, const Result& cell) {
      if (!peeps) return layer.Gates(three, which);
      return layer.Gate(
          0, call.Map(kMulAdd, {layer.Gates(layer.Peepholes(), which), cell, sum(which, 1)}));
    };
    const Result in = gate(kIn, states[1]);
    const Result forget = call.Int("input_forget") != 0 ? call.Map(kSub, {call.Scalar(1), in})
                                                        : gate(kForget, states[1]);
    const Result added = call.Map(kMul, {in, layer.Gate(1, sum(kCell, 1))});
    const Result cell = call.Map(kMulAdd, {forget, states[1], added});
    return {call.Map(kMul, {gate(kOut, cell), layer.Squashed(2, cell)}), cell};
  });
}

Result Gru(Call& call) {
  enum : uint8_t { kUpdate, kReset, kNew, kGates };
  ASSIGN_OR_RETURN(Layer layer, Layer::Make(call, kGates, {{"Sigmoid"}, {"Tanh"}}));
  const bool resets_product = call.Int("linear_before_reset") != 0;
  const Result recurrence = layer.Recurrence();
  const Result for_gates = resets_product ? recurrence : layer.Gates(recurrence, kUpdate, 2);
  const Result for_new = layer.Gates(recurrence, kNew);
  const Result state_bias = layer.Bias(1);
  const Result bias = resets_product ? layer.Bias(0) : call.Map(kAdd, {layer.Bias(0), state_bias});
  return layer.Unroll(1, bias, [&](const States& states, const Result& inputs) -> States {
    const Result& state = states[0];
    Result product = call.Apply(MatMul{}, {state, for_gates});
    if (resets_product) product = call.Map(kAdd, {product, state_bias});
    const Result two = layer.Gate(
        0, call.Map(kAdd, {layer.Gates(product, kUpdate, 2), layer.Gates(inputs, kUpdate, 2)}));
    const Result reset = layer.Gates(two, kReset);
    const Result input = layer.Gates(inputs, kNew);
    const Result fresh = layer.Gate(
        1, resets_product
               ? call.Map(kMulAdd, {reset, layer.Gates(product, kNew), input})
               : call.Map(kAdd, {call.Apply(MatMul{}, {call.Map(kMul, {reset, state}), for_new}),
                                 input}));
    return {call.Map(kMulAdd, {layer.Gates(two, kUpdate), call.Map(kSub, {state, fresh}), fresh})};
  });
}

Result Rnn(Call& call) {
  ASSIGN_OR_RETURN(Layer layer, Layer::Make(call, 1, {{"Tanh"}}));
  const Result recurrence = layer.Recurrence();
  const Result bias = call.Map(kAdd, {layer.Bias(0), layer.Bias(1)});
  return layer.Unroll(1, bias, [&](const States& states, const Result& inputs) -> States {
    return {layer.Gate(0, call.Map(kAdd, {call.Apply(MatMul{}, {states[0], recurrence}), inputs}))};
  });
}

#define RECURRENT_ATTRIBUTES                                                       \
  "activation_alpha:floats activation_beta:floats activations:strings clip:float " \
  "direction:forward|reverse|bidirectional hidden_size:int layout:0|1 "

constexpr Operator kOperators[] = {
    {"GRU", Gru, "xxx|xxx", RECURRENT_ATTRIBUTES "linear_before_reset:int", 2},
    {"LSTM", Lstm, "xxx|xxxxx", RECURRENT_ATTRIBUTES "input_forget:int", 3},
    {"RNN", Rnn, "xxx|xxx", RECURRENT_ATTRIBUTES, 2},
};

}  // namespace

std::span<const Operator> RecurrentOperators() { return kOperators; }

}  // namespace convlane::onnx
